"""The content of `Spec.interpreter`. Only the libraries' settings are pickled."""

import functools
import zlib

import msgspec


class WarningFilter(msgspec.Struct, array_like=True):
    """An entry of `warnings.filters`. A pattern is its text and flags, or a bare string to be equalled."""

    action: str
    message: tuple[str, int] | str | None
    category: tuple[str, str]
    """Its module and name, so that no library is imported just for a filter."""
    module: tuple[str, int] | str | None
    line: int


class Logger(msgspec.Struct, array_like=True):
    level: int = 0
    propagates: bool = True
    has_handlers: bool = False


class InterpreterState(msgspec.Struct, array_like=True):
    arguments: list[bytes]
    recursion_limit: int
    int_digits: int | None
    filters: list[WarningFilter]
    logs_warnings: bool
    loggers: dict[str, Logger]
    """Those that are not as a new one is. The root's name is empty."""
    logging_disabled: int
    settings: dict[str, bytes]
    """By library, those that differ from its defaults."""
    umask: int | None = None


def encode(state: InterpreterState) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(state))


@functools.lru_cache(maxsize=8)
def decode(data: bytes) -> InterpreterState:
    return msgspec.msgpack.decode(zlib.decompress(data), type=InterpreterState)


def arguments_differ(earlier: bytes, later: bytes) -> bool:
    """The script's own path does not count, since it can be spelt in many ways."""
    return decode(earlier).arguments[1:] != decode(later).arguments[1:]
