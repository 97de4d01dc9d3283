"""Which of a workflow's files its rules made, and how they left them. Any other may be the user's only copy.

Each success appends a line of JSON for each file, and the last line about a file counts. A lost line costs
nothing but room: its file is then moved aside when it would have been deleted. All this blocks on the disk.
"""

import contextlib
import functools
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from workyard.journal.output_owners import project_of
from workyard.system.atomic_write import write_whole


class Product(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    path: bytes
    mark: bytes
    digest: bytes = b""
    """For an output, these two are a `Stamp`'s."""
    ran: tuple[float, float] | None = None
    """From when to when its rule ran in the working directory, where it may have made other files too."""
    maker: bytes = b""
    """For a file that the workflow does not list, what its rule is known by."""


_BYTES_FOR_EACH = 1000
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Product).decode


def unlisted_mark(path: bytes) -> bytes:
    """The mark of an unlisted file, which is never read and may be a link. Empty if it is not there."""
    try:
        status = os.lstat(path)
    except OSError:
        return b""
    return b"%d %d" % (status.st_size, status.st_mtime_ns)


def _lines(products: Iterable[Product]) -> bytes:
    # The break comes first, so that a line that was cut short spoils no other.
    return b"".join([b"\n" + _encode(product) for product in products])


class Provenance:
    """The record in `directory`, which `OutputOwners` keeps. It is read once, when it is first needed."""

    def __init__(self, directory: bytes) -> None:
        self._project = project_of(directory)
        self._file, self._listed_in = directory + b"/products", directory + b"/listed"
        self._added: dict[bytes, Product] = {}
        """The unlisted files since then, which a rule's next attempt may replace."""

    def exists(self) -> bool:
        return os.path.exists(self._file)

    def add(self, products: list[Product]) -> None:
        for product in products:
            product.path = self._key(product.path)
            if product.maker:
                self._added[product.path] = product
        descriptor = os.open(self._file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, _lines(products))
        finally:
            os.close(descriptor)

    def compact(self, outputs: int) -> None:
        """Drop the lines that later ones replace, if there seem to be many for so many outputs."""
        if os.path.getsize(self._file) > _BYTES_FOR_EACH * (outputs + 1000):
            write_whole(Path(os.fsdecode(self._file)), _lines(self._products.values()))

    def of(self, path: bytes) -> Product | None:
        return self._added.get(key := self._key(path)) or self._products.get(key)

    def unlisted(self) -> list[Product]:
        """The files that came back from sandboxes without being listed. Paths count from the project."""
        return [product for product in self._products.values() if product.maker]

    def note_listed(self, paths: Iterable[bytes]) -> None:
        """The workflow's files. A final slash says that all within the path is one rule's too."""
        write_whole(Path(os.fsdecode(self._listed_in)), b"\0".join(map(self._key, paths)))

    def is_listed(self, path: bytes) -> bool:
        return self._key(path) in self._listed

    def _key(self, path: bytes) -> bytes:
        return path.removeprefix(self._project)

    @functools.cached_property
    def _listed(self) -> set[bytes]:
        with open(self._listed_in, "rb") as file:
            return set(file.read().split(b"\0"))

    @functools.cached_property
    def _products(self) -> dict[bytes, Product]:
        products: dict[bytes, Product] = {}
        with contextlib.suppress(FileNotFoundError), open(self._file, "rb") as file:
            for line in file:
                with contextlib.suppress(msgspec.DecodeError):
                    product = _decode(line)
                    products[product.path] = product
        return products
