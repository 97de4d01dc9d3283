"""Digests of the values that `map_watch` watches. An array of any size is read with little memory."""

import pickle
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from xxhash import xxh3_128

from workyard.model.errors import BadInput
from workyard.pickling.mapped_arrays import travels_by_name
from workyard.pickling.tensors import is_tensor, torch_storage
from workyard.system.mappings import read_only_file_at

_PIECE_BYTES = 64 << 20
_FOLLOWED = (types.FunctionType, types.ModuleType, type, property, classmethod, staticmethod, Iterator)


class Digester(pickle.Pickler):
    """It gives each definition and iterator within a value to `follow`, and counts only its identity.

    So it does with an array that travels by its file's name, since tasks may write to that file.
    """

    def __init__(self, follow: Callable[[Any], None] = lambda _: None) -> None:
        self._hasher, self._follow = xxh3_128(), follow
        super().__init__(self, 5, buffer_callback=lambda buffer: self.write(buffer.raw()))

    def write(self, chunk: Any) -> None:
        self._hasher.update(chunk)

    def digest(self, value: Any) -> bytes | None:
        """None if it cannot be pickled."""
        try:
            self.dump(value)
            return self._hasher.digest()
        except MemoryError as error:
            raise BadInput(
                "there is not enough memory to check that the input of map stays as it is",
                hint="give map buffersize=N, which turns the check off",
            ) from error
        except Exception:
            return None
        finally:
            self.clear_memo()
            self._hasher.reset()

    def _is_followed(self, item: Any) -> bool:
        return isinstance(item, _FOLLOWED) or travels_by_name(item)

    def reducer_override(self, item: Any) -> Any:
        if item is int:
            return NotImplemented
        if self._is_followed(item):
            self._follow(item)
            return int, (id(item),)
        if (storage := torch_storage(item)) is not None:
            return tuple, (storage,)
        if not hasattr(type(item), "nbytes"):
            return NotImplemented
        numpy: Any = sys.modules.get("numpy")
        if numpy and type(item) in (numpy.ndarray, numpy.memmap) and not item.dtype.hasobject:
            return int, (item.shape, item.dtype, self._write_array(item.view(numpy.ndarray)))
        if _is_on_device(item):
            # A pickler would keep a copy in memory of all that it has written.
            for piece in _pieces(item):
                self.write(repr(_digest_of_copy(piece)).encode())
            return int, (tuple(item.shape),)
        return NotImplemented

    def _write_array(self, array: Any) -> Any:
        """Gives what else tells it from another."""
        if array.nbytes > _PIECE_BYTES:
            layout = array.ctypes.data, array.strides
            if status := read_only_file_at(layout[0]):
                return layout, status.st_ino, status.st_size, status.st_ctime_ns
            if (owner := _owner_of(array)).nbytes < array.nbytes:  # As for sliding windows.
                return layout, self._write_array(owner)
        if array.flags.forc:
            self.write(array.ravel("K").view("u1"))
        else:
            for piece in _pieces(array):
                self.write(piece.tobytes())
        return None


class ContentDigester(Digester):
    """It reads the arrays that travel by name too."""

    def _is_followed(self, item: Any) -> bool:
        return isinstance(item, _FOLLOWED)


def _is_on_device(item: Any) -> bool:
    if is_tensor(item):
        return not (item.is_cpu or item.is_meta) and item.layout is sys.modules["torch"].strided
    return hasattr(type(item), "__cuda_array_interface__")


def _digest_of_copy(piece: Any) -> bytes | None:
    if is_tensor(piece):
        return Digester().digest(piece.detach().cpu())
    return xxh3_128(pickle.dumps(piece, 5)).digest()


def _pieces(array: Any) -> Iterator[Any]:
    """Views that cover it, each small enough to copy."""
    if array.nbytes <= _PIECE_BYTES or not array.shape:
        yield array
    elif rows := _PIECE_BYTES * len(array) // array.nbytes:
        yield from (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        for row in range(len(array)):
            yield from _pieces(array[row, ...])


def _owner_of(array: Any) -> Any:
    """The last array among its bases."""
    owner = base = array
    while (base := getattr(base, "base", None)) is not None:
        owner = base if isinstance(base, type(array)) else owner
    return owner.view(type(array))
