"""The line by which a file that `workyard dropin` made can be told from Work Queue's own."""

from pathlib import Path

MARK = "# Made by `workyard dropin`."


def is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return MARK.encode() in file.read(200)
