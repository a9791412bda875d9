"""safetensors files with a typed metadata record."""

import json
from collections import Counter
from pathlib import Path

from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from conslt.errors import InputError
from conslt.storage.atomic_writes import write_atomically
from conslt.storage.json_records import FORMAT_VERSION, Record, strip_format_version
from conslt.storage.text_files import report_read_errors

_METADATA_KEY = "conslt"


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: Record) -> None:
    # safetensors refuses strided tensors and shared memory, which a plug-in's weights may have.
    use_counts = Counter(tensor.untyped_storage().data_ptr() for tensor in tensors.values())
    tensors = {
        name: (tensor.clone() if use_counts[tensor.untyped_storage().data_ptr()] > 1 else tensor).contiguous()
        for name, tensor in tensors.items()
    }
    # Serialized in memory and written by Python, so that a full disk raises an OSError.
    content = save(tensors, {_METADATA_KEY: json.dumps({"format": FORMAT_VERSION, **metadata.model_dump()})})
    with write_atomically(path) as partial:
        partial.write_bytes(content)


def read_tensors[Metadata: Record](path: Path, metadata_type: type[Metadata]) -> tuple[dict[str, Tensor], Metadata]:
    try:
        with report_read_errors(path), safe_open(path, "pt") as file:
            content = strip_format_version(json.loads((file.metadata() or {}).get(_METADATA_KEY, "{}")), path)
            metadata = metadata_type.model_validate(content)
            return {name: file.get_tensor(name) for name in file.keys()}, metadata  # noqa: SIM118 (not a dict)
    except (SafetensorError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged: {error}.") from error
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise InputError(f"{path} is damaged at metadata key '{key}': {first['msg'].lower()}.") from error
