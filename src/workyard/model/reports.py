"""How the ways in which an attempt can fail are worded, on either kind of worker."""

import os
import signal
from collections.abc import Container, Sequence

from workyard.model.result import Detail, Outcome, Result, Usage
from workyard.model.units import show_size

TAIL_BYTES = 2000
"""How much of the end of stderr goes into a message."""
TERMINATED = tuple(
    code for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR2) for code in (-number, 128 + number)
)
"""A death, seen directly or through a shell, by a signal that ends jobs. LSF begins with the last two."""
_NAMES_SHOWN = 10


def detail_of(result: Result) -> Detail:
    if result.detail is None:
        result.detail = Detail()
    return result.detail


def usage_of(result: Result) -> Usage:
    detail = detail_of(result)
    if detail.usage is None:
        detail.usage = Usage()
    return detail.usage


def fail(result: Result, outcome: Outcome, summary: str, evidence: str = "") -> None:
    """Make it a failure, keeping its output and whatever was already said about it."""
    detail = detail_of(result)
    detail.message = "\n".join(filter(None, (summary, evidence, detail.message)))
    detail.outcome, detail.summary = outcome, summary
    result.value, detail.parts = b"", []


def cut_short(result: Result, outcome: Outcome, summary: str) -> Result:
    """The result of an interrupted attempt, however it ended. Only what it printed and used is kept."""
    was = result.detail or Detail()
    detail = Detail(exit_code=was.exit_code, stdout=was.stdout, stderr=was.stderr, usage=was.usage)
    fail(cut := Result(result.id, result.attempt, result.run_s, b"", detail), outcome, summary)
    return cut


def report_exit(result: Result, exit_code: int, printed: bytes, stage: str = "") -> None:
    """`stage` is the text of the pipeline's stage that ended so."""
    said = last_words(printed)
    where = f"the pipeline's stage `{stage}` failed" if stage else ""
    # Failures are grouped by their summaries, and a stage's arguments differ from task to task.
    first = next((word for word in stage.replace("(", " ").split() if word != "{" and "=" not in word), stage)
    program = f" from {first}, in a pipeline" if stage else ""
    fail(result, Outcome.EXIT, ending(exit_code) + program, f"{where}\n{said}".strip())
    if said:
        detail_of(result).summary += ": " + said.rpartition("\n")[2][:200]


def report_missing(result: Result, missing: list[bytes], files: list[bytes] | None) -> None:
    detail = detail_of(result)
    evidence = "" if files is None else f"its directory held {show_names(files)}"
    if isinstance(detail.stderr, bytes) and detail.stderr and not detail.message:
        evidence += f"\n{last_words(detail.stderr)}"
    # The value stays, since the manager may yet find the output at its destination.
    value, parts = result.value, detail.parts
    fail(result, Outcome.OUTPUT_MISSING, f"ended without writing {show_names(missing)}", evidence.strip())
    result.value, detail.parts = value, parts


def report_unstored(result: Result, error: OSError) -> None:
    """A larger disk may hold what the task printed. That the file was deleted says nothing of the task."""
    outcome = Outcome.LOST if isinstance(error, FileNotFoundError) else Outcome.DISK
    fail(result, outcome, "the worker could not store all that it printed", describe(error))


def refuse_leftovers(result: Result, files: list[bytes], staged: Container[bytes]) -> None:
    if new := [name for name in files if name not in staged and b"__pycache__/" not in name]:
        fail(
            result,
            Outcome.LEFTOVERS,
            f"left files that would have been thrown away: {show_names(new)}",
            "It ran in a private directory. Declare them as outputs, or as scratch with outputs={}.",
        )


def refuse_strays(result: Result, files: list[bytes]) -> None:
    fail(
        result,
        Outcome.LEFTOVERS,
        f"left files that would have been thrown away: {show_names(files)}",
        "It ran in a private directory. Write them inside it, and declare them as outputs.",
    )


def say_kept_in(directory: bytes) -> str:
    return f"what it had written is kept in {show_names([directory])}"


def over_limit(noun: str, peak_mb: float, limit_mb: float) -> tuple[str, str]:
    """A summary that like failures share, and the evidence."""
    return f"went over its {show_size(limit_mb)} of {noun}", f"its measured peak was {show_size(peak_mb)}"


def ending(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exit code {exit_code}"
    return f"signal {-exit_code} ({signal.strsignal(-exit_code)})"


def last_words(output: bytes) -> str:
    """Its end. If that may not be all, it starts with a line that says so, and then a whole line."""
    said = output[-TAIL_BYTES:].decode(errors="replace").strip()
    if len(output) < TAIL_BYTES or not said:
        return said
    return "[the start is left out]\n" + (said.partition("\n")[2] or said)


def show_names(names: Sequence[bytes]) -> str:
    shown = ", ".join(repr(os.fsdecode(name)) for name in sorted(names)[:_NAMES_SHOWN])
    more = len(names) - _NAMES_SHOWN
    return f"{shown} and {more:,} more" if more > 0 else shown or "nothing"


def describe(error: BaseException) -> str:
    """Text that can be encoded, whatever file it names."""
    if isinstance(error, OSError) and isinstance(error.filename, bytes):
        return f"{error.strerror}: {show_names([error.filename])}"
    return str(error).encode(errors="backslashreplace").decode()
