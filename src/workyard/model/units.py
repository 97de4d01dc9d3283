"""Sizes and times as people type and read them."""

import math
import re
import time
from collections.abc import Iterable

from workyard.model.errors import BadInput

MB = 1 << 20

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgtp])(?:i?b)?)?")
_SIZE_MB = {"k": 2.0**-10, "m": 1.0, "g": 2.0**10, "t": 2.0**20, "p": 2.0**30}
_LARGEST = 2**50
_CLOCK = re.compile(r"(?:(\d+)-|(?=\d+:\d+:))(\d+)(?::([0-5]\d))?(?::([0-5]\d))?")
"""H:M:S, D-H, D-H:M or D-H:M:S."""
_SPAN = re.compile(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*")
_UNIT_S = {
    word: seconds
    for seconds, words in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for word in words.split()
}


def is_amount(value: object) -> bool:
    if isinstance(value, int):  # It may be too large for a float.
        return not isinstance(value, bool) and 0 <= value < _LARGEST
    return hasattr(value, "__float__") and 0 <= float(value) < _LARGEST


def whole_number(value: object, what: str = "the value", least: int = 0, most: int = 2**31 - 1) -> int:
    """From a flag or a file of settings."""
    if not (re.fullmatch(r"[0-9]{1,10}(\.0*)?", str(value)) and least <= float(str(value)) <= most):
        raise BadInput(f"{what} {value!r} is not a whole number from {least} to {most:,}")
    return int(float(str(value)))


def parse_size_mb(value: float | str, what: str = "size") -> int:
    """A number of MB, or text such as "8GB". Units are powers of 1024; the result is rounded up."""
    amount = value
    if isinstance(value, str) and (found := _SIZE.fullmatch(value.strip().lower())):
        amount = float(found[1]) * _SIZE_MB[found[2] or "m"]
    if isinstance(amount, str) or not is_amount(amount):
        raise BadInput(f"{what} {value!r} is not a size", hint="give a number of MB, or text such as 8GB")
    return math.ceil(amount)


def parse_size_bytes(text: str, what: str = "size") -> int:
    """For CCTools' flags and files, in which a number with no unit is bytes."""
    if len(text) > 30 or not (found := _SIZE.fullmatch(text.strip().lower())):
        raise BadInput(f"{what} {text!r} is not a size", hint="give a number of bytes, or text such as 8GB")
    return math.ceil(float(found[1]) * (_SIZE_MB[found[2]] * MB if found[2] else 1))


def parse_duration_s(value: float | str, what: str = "time") -> float:
    """A number of seconds, a timedelta, or text such as "2h", "1h30m", "04:00:00" or "1-12:00:00"."""
    amount = _seconds_in(value.strip().lower()) if isinstance(value, str) else value
    if hasattr(value, "total_seconds"):
        amount = value.total_seconds()
    if amount is None or not is_amount(amount):
        raise BadInput(
            f"{what} {value!r} is not a length of time",
            hint="give seconds, or text such as 1h30m or 04:00:00",
        )
    return float(amount)


def parse_wall_time_s(value: float | str, what: str = "time") -> float:
    """As `parse_duration_s`, and also Slurm's minutes:seconds, which elsewhere could be taken for hours."""
    if found := re.fullmatch(r"(\d+):([0-5]\d)", str(value).strip()):
        value = f"{found[1]}m{found[2]}s"
    return parse_duration_s(value, what)


def _seconds_in(text: str) -> float | None:
    if clock := _CLOCK.fullmatch(text):
        return sum(
            int(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True)
        )
    spans = _SPAN.findall(text)
    if not spans or _SPAN.sub("", text):
        return None
    if len(spans) == 1 and not spans[0][1]:
        return float(spans[0][0])
    if any(unit not in _UNIT_S for _, unit in spans):
        return None
    return sum(float(number) * _UNIT_S[unit] for number, unit in spans)


def show_size(mb: float) -> str:
    for unit, scale in (("TB", 2**20), ("GB", 2**10), ("MB", 1)):
        if mb >= scale:
            return f"{mb / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{mb * 1024:.0f} KB" if mb else "0 MB"


def show_duration(seconds: float) -> str:
    for unit, scale, least in (("d", 86400, 172800), ("h", 3600, 5400), ("min", 60, 90), ("s", 1, 1)):
        if seconds >= least:
            return f"{seconds / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds * 1000:.3g} ms" if seconds else "0 s"


def show_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(min(max(at, 0), 2**35)))


def count(number: float, noun: str) -> str:
    """ "1 task", "2,000 tasks"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def show_path(path: bytes) -> str:
    """A file name, quoted, as text that any message can carry."""
    return repr(path.decode(errors="replace"))


def some_of(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:5]) + (f" and {len(listed) - 5:,} more" if len(listed) > 5 else "")
