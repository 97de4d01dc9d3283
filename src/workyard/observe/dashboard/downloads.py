"""The files that the page offers, each made a piece at a time."""

from collections.abc import Iterator

from msgspec.structs import replace

from workyard.observe.dashboard.board import Board
from workyard.observe.dashboard.page import page
from workyard.observe.dashboard.task_view import OutputPlace
from workyard.observe.index.search import TaskFilter

Download = tuple[str, Iterator[bytes]]
"""A file's name and content."""


def saved_page(board: Board, key: str) -> Download:
    saved = board.saved(key)
    return f"{saved.picture.overview.name}.html", iter([page(saved).encode()])


def tasks_csv(board: Board, key: str, wanted: TaskFilter) -> Download:
    def pieces() -> Iterator[bytes]:
        start: int | None = 0
        while start is not None:
            text, start = board.csv(key, wanted, start)
            yield text.encode(errors="replace")

    return f"{board.picture(key).overview.name}-tasks.csv", pieces()


def whole_output(board: Board, key: str, place: OutputPlace) -> Download:
    def pieces() -> Iterator[bytes]:
        offset, has_more = 0, True
        while has_more:
            piece = board.output(key, replace(place, offset=offset))
            offset, has_more = piece.end, piece.has_more
            yield piece.data

    return f"{board.picture(key).overview.name}-{place.id}-{place.attempt}-{place.stream}.txt", pieces()
