"""A text with a name, so that an error can say where it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from workyard.jx.errors import JxError, LimitExceeded, ParseError
from workyard.jx.limits import DOCUMENT, MAX_NESTING


class SourceText(NamedTuple):
    text: str
    name: str = ""

    @classmethod
    def read(cls, file: str | int, name: str = "") -> "SourceText":
        """A path or a descriptor, as UTF-8 with any line ends and with or without a byte-order mark."""
        with open(file, encoding="utf-8-sig", closefd=isinstance(file, str)) as stream:
            return cls.from_stream(stream, name or str(file))

    @classmethod
    def from_stream(cls, stream: IO[str], name: str) -> "SourceText":
        pieces: list[str] = []
        size = 0
        try:
            while piece := stream.read(1 << 24):
                pieces.append(piece)
                if (size := size + len(piece)) > DOCUMENT.text:
                    raise LimitExceeded(f"{name} is longer than the limit of {DOCUMENT.text:,} characters")
        except UnicodeDecodeError as error:
            raise ParseError(f"{name} is not UTF-8 text ({error.reason}); save it as UTF-8") from None
        return cls("".join(pieces), name)

    def place(self, offset: int) -> str:
        line = self.text.count("\n", 0, offset) + 1
        column = offset - self.text.rfind("\n", 0, offset)
        return f"{self.name}:{line}:{column}" if self.name else f"line {line}, column {column}"

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        try:
            try:
                yield
            except RecursionError:
                raise LimitExceeded(f"this is nested more than the limit of {MAX_NESTING} deep") from None
        except JxError as error:
            self.place_error(error)
            raise

    def place_error(self, error: JxError) -> None:
        error.place = error.place or self.place(error.offset or 0)
