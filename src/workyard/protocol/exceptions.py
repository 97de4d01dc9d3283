"""How the exception that a call raises travels home."""

import copyreg
from typing import Any

from workyard.model.result import Detail, Outcome
from workyard.protocol.calls import Keep, dump_value

_MESSAGE_LIMIT = 16_000
_FILLED_BY_INIT: tuple[type[BaseException], ...] = (
    *(SystemExit, StopIteration, SyntaxError, IndentationError, TabError),
    *(UnicodeDecodeError, UnicodeEncodeError, UnicodeTranslateError),
)
"""tblib would rebuild these without `__init__`, and so without their fields or even their message."""


def _reduce_through_init(error: BaseException) -> tuple[Any, ...]:
    from tblib.pickling_support import unpickle_exception

    chain = (error.__cause__, error.__traceback__, error.__context__, error.__suppress_context__)
    return unpickle_exception, (type(error), error.args, *chain), vars(error)


def dump_exception(error: BaseException, keep: Keep, context: str = "") -> tuple[bytes, Detail]:
    """`Result.value` and `Result.detail` for an exception. `context` says what was being done."""
    import traceback

    from tblib import pickling_support

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("workyard."):
        frames = frames.tb_next
    error.__traceback__ = frames
    text = "".join(traceback.format_exception(error))
    summary = traceback.format_exception_only(error)[-1 if isinstance(error, SyntaxError) else 0]
    if context:
        text, summary = f"{context}:\n{text}", f"{context}: {summary}"
    detail = Detail(
        outcome=Outcome.EXCEPTION,
        message=_encodable(text[-_MESSAGE_LIMIT:].rstrip()),
        summary=_encodable(summary.partition("\n")[0][:300]),
    )
    if context:
        return b"", detail
    if isinstance(error, RecursionError):
        # Pickling so long a traceback would raise another.
        error.__traceback__ = None
        vars(error)["__notes__"] = [detail.message]
    try:
        pickling_support.install(error)
        for kind in _FILLED_BY_INIT:
            copyreg.pickle(kind, _reduce_through_init)
        value, detail.parts = dump_value(error, keep)
    except Exception:
        # With no value, the client raises TaskFailed with the traceback's text.
        value = b""
    return value, detail


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
