"""What can be wrong with a JX text."""

from typing import TypeVar

_Self = TypeVar("_Self", bound="JxError")


class JxError(ValueError):
    """`offset` is where in the text it happened; `place` spells that as FILE:LINE:COLUMN."""

    def __init__(self, message: str, offset: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.offset = offset
        self.place = ""

    def at(self: _Self, offset: int) -> _Self:
        """The innermost expression has the first say."""
        if self.offset is None:
            self.offset = offset
        return self

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


class ParseError(JxError):
    """The text is not JX."""


class EvaluationError(JxError):
    """An undefined name, a wrong type, a bad index, a division by zero."""


class Ambiguous(JxError):
    """Stock's grouping of the operators and the usual one give different values."""


class LimitExceeded(JxError):
    """The text, or the work that it asks for, is past a limit."""
