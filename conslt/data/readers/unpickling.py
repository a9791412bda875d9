"""Reading a pickle without running it.

A pickle is a program that may call any function that it names. Here a name only ever selects one of the substitutes
below, which lay arrays over the bytes already read: neither torch's nor NumPy's own loading code is reached.
"""

import io
import pickle
from collections.abc import Callable
from functools import partial
from typing import IO, Any, ClassVar

import numpy as np

_STORAGE_TYPES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "Long": "<i8", "Int": "<i4", "Byte": "u1"}


class ForbiddenGlobalError(pickle.UnpicklingError):
    """The pickle asks for something other than plain data and arrays."""


class PickledArray:
    """Substitute for a tensor or a NumPy array."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, content = state
        self.values = _build_array(content, dtype, shape, "F" if is_fortran else "C").values


class _Dtype:
    def __init__(self, code: str, *_flags: Any) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order


def _build_array(content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any = "C") -> PickledArray:
    return PickledArray(np.frombuffer(content, str(dtype.code)).reshape(shape, order=order))


def _parse_storage(content: bytes) -> np.ndarray:
    """torch's old format: three pickles of preamble, the storage's own, its key, an 8-byte count, then the numbers."""
    stream = io.BytesIO(content)
    *_, (_, dtype, _, _, count, *_), _ = (_Unpickler(stream).load() for _ in range(5))
    return np.frombuffer(content, dtype, count, stream.tell() + 8)


def _rebuild_tensor(
    storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> PickledArray:
    if 0 in shape:
        return PickledArray(np.empty(0))
    if np.prod(shape, dtype=float) > storage.size:
        raise ValueError("a tensor is larger than its storage")
    size = storage.itemsize  # np.ndarray checks that the view stays inside the buffer
    return PickledArray(np.ndarray(shape, storage.dtype, storage, offset * size, [step * size for step in strides]))


_ALLOWED_GLOBALS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": dict,
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),
    "torch.storage._load_from_bytes": _parse_storage,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": lambda: None,
    "numpy.core.multiarray._reconstruct": lambda *_: PickledArray(np.empty(0)),
    "numpy.core.multiarray.scalar": lambda dtype, content: _build_array(content, dtype, ()).values.item(),
    "numpy.core.numeric._frombuffer": _build_array,
}


# The pure-Python unpickler: the C one sizes its memo by a number in the file.
class _Unpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name.removesuffix("Storage") in _STORAGE_TYPES:
            return _STORAGE_TYPES[name.removesuffix("Storage")]
        full_name = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if full_name not in _ALLOWED_GLOBALS:
            raise ForbiddenGlobalError(f"{module}.{name}")
        return partial(_ALLOWED_GLOBALS[full_name])  # a fresh wrapper, as a pickle can set attributes on what it gets

    def persistent_load(self, identifier: Any) -> Any:
        return identifier

    def _load_bytearray(self: Any) -> None:
        """The base class allocates the declared length before it reads, whatever the size of the file."""
        self.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    dispatch: ClassVar[dict[int, Any]] = {**pickle._Unpickler.dispatch, pickle.BYTEARRAY8[0]: _load_bytearray}


def load_plain_data(stream: IO[bytes] | io.BufferedIOBase) -> Any:
    return _Unpickler(stream).load()
