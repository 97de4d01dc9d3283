"""How the exception that a call raises travels home."""

import contextlib

from workyard.model.result import Detail, Outcome
from workyard.pickling.loading import Keep

_MESSAGE_LIMIT = 16_000


def dump_exception(error: BaseException, keep: Keep, context: str = "") -> tuple[bytes, Detail]:
    """`Result.value` and `Result.detail` for an exception. `context` says what was being done."""
    import traceback

    from workyard.pickling.dumping import dump
    from workyard.pickling.salvage import SalvagingPickler, can_copy

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("workyard."):
        frames = frames.tb_next
    BaseException.with_traceback(error, frames)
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
    # The first way fails on a function that holds a lock, say. The second keeps only plain values.
    for can_travel in (can_copy, lambda _: False):
        with contextlib.suppress(Exception):
            value, detail.parts = dump(error, keep, pickler=SalvagingPickler(can_travel))
            return value, detail
    # With no value, the client raises TaskFailed with the traceback's text.
    return b"", detail


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
