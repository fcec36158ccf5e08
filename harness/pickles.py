"""Pickles of plain data and NumPy arrays, read without running anything.

No name in the file is imported. Those that NumPy writes for arrays and scalars get inert stand-ins, and any other is
refused. Lazily, a long run of bytes is only located, so a file larger than memory can be read an array at a time.
"""

import pickle
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.errors import Damaged

LONG = 512  # bytes


class _Stretch(NamedTuple):
    path: Path
    start: int
    length: int
    as_text: bool  # as protocol 2 has bytes

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start)
            data = file.read(self.length)
        return data.decode().encode("latin-1") if self.as_text else data


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biufU]\d+", code):
            raise pickle.UnpicklingError(f"it has an array of type {code}, and only numbers and text are read")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class Array:
    """Becomes the array that it stands for when NumPy asks, as `np.asarray` does."""

    def __init__(self, *_: object) -> None:
        self.shape: tuple[int, ...] = ()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.shape, self._type, self._fortran, self._data = state[-4:]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        flat = np.frombuffer(_bytes(self._data), self._type.dtype)
        return np.array(flat.reshape(self.shape, order="F" if self._fortran else "C"), dtype)


def _bytes(data: Any, *_: object) -> bytes:
    return data.read() if isinstance(data, _Stretch) else data.encode("latin-1") if isinstance(data, str) else data


def _from_buffer(data: Any, dtype: _Dtype, shape: tuple[int, ...], order: str, axes: Any = None) -> Any:
    array = Array()
    array.__setstate__((shape, dtype, order == "F", data))
    return array if axes is None else np.asarray(array).transpose(axes)


STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.ndarray": Array,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(_bytes(data), dtype.dtype)[0].item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda data, _: data,
    "__builtin__.bytes": lambda: b"",
    "collections.OrderedDict": lambda: {},
}


class _Inert:
    def find_class(self, module: str, name: str, /) -> Any:
        if (stand_in := STAND_INS.get(f"{module.replace('._core', '.core')}.{name}")) is None:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and only plain data and arrays are read")
        return lambda *arguments: stand_in(*arguments)  # a new object, since a pickle can alter what it is given


class _Quick(_Inert, pickle.Unpickler):
    """In C, and so all into memory."""


class _Lazy(_Inert, pickle._Unpickler):
    dispatch: ClassVar[dict[int, Callable[[Any], Any]]] = pickle._Unpickler.dispatch.copy()
    append: Callable[[Any], None]

    def __init__(self, file: BinaryIO, path: Path) -> None:
        super().__init__(file, encoding="latin-1")
        self._file, self._path, self._size = file, path, path.stat().st_size

    def _string(self, counter: str, as_text: bool) -> None:
        [length] = struct.unpack(counter, self._file.read(struct.calcsize(counter)))
        start = self._file.tell()
        if start + length > self._size:
            raise EOFError
        if length > LONG:
            self._file.seek(length, 1)
            self.append(_Stretch(self._path, start, length, as_text))
        else:
            self.append(self._file.read(length).decode() if as_text else self._file.read(length))

    # Frames are only a hint for buffering. Without them, the position in the file is the position in the pickle.
    dispatch[pickle.FRAME[0]] = lambda self: self._file.read(8)
    dispatch[pickle.BINUNICODE[0]] = lambda self: self._string("<I", as_text=True)
    dispatch[pickle.BINBYTES[0]] = lambda self: self._string("<I", as_text=False)
    dispatch[pickle.BINBYTES8[0]] = dispatch[pickle.BYTEARRAY8[0]] = lambda self: self._string("<Q", as_text=False)
    dispatch[pickle.READONLY_BUFFER[0]] = lambda self: None


def read_pickle(path: Path, lazily: bool = False) -> Any:
    with path.open("rb") as file:
        try:
            return (_Lazy(file, path) if lazily else _Quick(file, encoding="latin-1")).load()
        except pickle.UnpicklingError as error:
            raise Damaged(path, f"refused: {error}") from None
        except Exception:  # what a damaged pickle raises is not specified
            raise Damaged(path, "it is not a whole pickle") from None
