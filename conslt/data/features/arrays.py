"""Array files: `.npy`, `.npz`, `.pt` and `.h5`. None runs code, and none may refer to another file."""

import io
import pickle
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from conslt.errors import InputError
from conslt.storage.text_files import report_read_errors

ARCHIVE_SUFFIXES = (".npz", ".pt", ".pth", ".h5", ".hdf5")
MAX_ARRAY_BYTES = 2**30
_MAX_ARRAYS_OF_ONE_CLIP = 16

Loaders = dict[str, Callable[[], Any]]  # by key; each returns an array, or an HDF5 dataset that is read when sliced


@contextmanager
def report_parse_errors(path: Path) -> Iterator[None]:
    """Turn any failure to parse `path` into an InputError. The libraries raise many classes for a damaged file."""
    with report_read_errors(path), path.open("rb"):
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{path} is not a valid {path.suffix} file of numbers.") from error


def check_array_size(byte_count: int, path: Path) -> None:
    if byte_count > MAX_ARRAY_BYTES:
        raise InputError(f"{path}: an array has {byte_count:,} bytes, and the limit is {MAX_ARRAY_BYTES:,}.")


class ArrayFile:
    """The arrays of one file, which `resources` keeps open. It holds one clip, or one clip for each name."""

    def __init__(self, path: Path, resources: ExitStack) -> None:
        self.path = path
        with report_parse_errors(path):
            self._loaders = _OPENERS[path.suffix.lower()](path, resources)
        # A nested key such as "train/clip/features" is also found by its leading or trailing components.
        self.keys_by_name: dict[str, list[str]] = defaultdict(list)
        for key in self._loaders:
            parts = key.split("/")
            names = {"/".join(side) for index in range(len(parts)) for side in (parts[: index + 1], parts[index:])}
            for name in names:
                self.keys_by_name[name].append(key)

    def get_array(self, name: str | None) -> Any:
        """The array called `name`, or the file's only clip. Scalars and vectors beside a clip are metadata."""
        if name is not None and name not in self.keys_by_name:
            raise InputError(f"{self.path} has no array '{name}'.")
        keys = list(self._loaders) if name is None else self.keys_by_name[name]
        keys = [key for key in keys if key.rpartition("/")[2] == "features"] or keys
        with report_parse_errors(self.path):
            if 1 < len(keys) <= _MAX_ARRAYS_OF_ONE_CLIP:
                keys = [key for key in keys if self._loaders[key]().ndim > 1]
            if len(keys) == 1:
                return self._loaders[keys[0]]()
        if not keys:
            raise InputError(f"{self.path} stores no array of frames. Links to other files are not followed.")
        raise InputError(
            f"{self.path} has several arrays ({', '.join(keys[:5]):.200}). "
            f"Name one in a column 'features', as in {self.path.name}:{keys[0]:.80}"
        )


def list_array_names(path: Path) -> set[str]:
    with ExitStack() as resources:
        return set(ArrayFile(path, resources).keys_by_name)


def read_zip_range(path: Path, byte_offset: int, byte_count: int) -> np.ndarray:
    """The `.npy` file that a fairseq manifest addresses as `features.zip:OFFSET:LENGTH`."""
    check_array_size(byte_count, path)
    with report_parse_errors(path), path.open("rb") as file:
        file.seek(byte_offset)
        return np.lib.format.read_array(io.BytesIO(file.read(byte_count)), allow_pickle=False)


def _open_npy(path: Path, _resources: ExitStack) -> Loaders:
    array = np.lib.format.open_memmap(path, "r")
    return {"": lambda: array}


def _open_npz(path: Path, resources: ExitStack) -> Loaders:
    archive = resources.enter_context(zipfile.ZipFile(path))

    def load_member(member: zipfile.ZipInfo) -> np.ndarray:
        check_array_size(member.file_size, path)
        with archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    return {member.filename.removesuffix(".npy"): partial(load_member, member) for member in archive.infolist()}


def _open_torch(path: Path, _resources: ExitStack) -> Loaders:
    import torch

    def convert_tensor(tensor: torch.Tensor) -> np.ndarray:
        check_array_size(tensor.numel() * tensor.element_size(), path)
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)

    def iterate_items(value: Any) -> Iterator[tuple[str, Any]]:
        return ((str(key), item) for key, item in value.items()) if isinstance(value, dict) else iter([("", value)])

    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} holds something other than tensors. ConSLT runs no code from a corpus.") from error
    return {
        f"{outer}/{inner}".strip("/"): partial(convert_tensor, tensor)
        for outer, value in iterate_items(content)
        for inner, tensor in iterate_items(value)
        if isinstance(tensor, torch.Tensor)
    }


def _open_hdf5(path: Path, resources: ExitStack) -> Loaders:
    import h5py

    file = resources.enter_context(h5py.File(path, "r", locking=False))
    loaders: Loaders = {}

    def load_dataset(key: str) -> h5py.Dataset:
        dataset = file[key]
        if dataset.external or dataset.is_virtual:
            raise InputError(f"{path}: the data of '{key}' is in other files, which are not read.")
        return dataset

    def add_dataset(key: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset):
            loaders[key] = partial(load_dataset, key)

    file.visititems(add_dataset)  # visits hard links only, so no external link is followed
    return loaders


_OPENERS: dict[str, Callable[[Path, ExitStack], Loaders]] = {
    ".npy": _open_npy,
    ".npz": _open_npz,
    ".pt": _open_torch,
    ".pth": _open_torch,
    ".h5": _open_hdf5,
    ".hdf5": _open_hdf5,
}
