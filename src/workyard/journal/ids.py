"""A table by task id, in 8 bytes an entry where a dict takes 100."""

from array import array
from collections.abc import Iterable, Iterator
from typing import TypeVar

from workyard.model.task import SESSION_SHIFT

_PAGE_SHIFT = 9
_MASK = (1 << _PAGE_SHIFT) - 1
_EMPTY_PAGE = array("q", [-1]) * (1 << _PAGE_SHIFT)

Default = TypeVar("Default")


class IdTable:
    """From task ids to numbers that are not negative. It is small because clients count their tasks up."""

    def __init__(self, pairs: Iterable[tuple[int, int]] = ()) -> None:
        self._pages: dict[int, array[int]] = {}
        self.update(pairs)

    def __bool__(self) -> bool:
        """Whether anything has been put in."""
        return bool(self._pages)

    def __contains__(self, task_id: int) -> bool:
        page = self._pages.get(task_id >> _PAGE_SHIFT)
        return page is not None and page[task_id & _MASK] >= 0

    def get(self, task_id: int, default: Default) -> int | Default:
        page = self._pages.get(task_id >> _PAGE_SHIFT)
        return default if page is None or (value := page[task_id & _MASK]) < 0 else value

    def __setitem__(self, task_id: int, value: int) -> None:
        page = self._pages.get(task_id >> _PAGE_SHIFT)
        if page is None:
            page = self._pages[task_id >> _PAGE_SHIFT] = _EMPTY_PAGE[:]
        page[task_id & _MASK] = value

    def update(self, pairs: Iterable[tuple[int, int]]) -> None:
        find = self._pages.get
        for task_id, value in pairs:
            if page := find(task_id >> _PAGE_SHIFT):
                page[task_id & _MASK] = value
            else:
                self[task_id] = value

    def discard(self, task_id: int) -> None:
        if page := self._pages.get(task_id >> _PAGE_SHIFT):
            page[task_id & _MASK] = -1

    def discard_session(self, session: int) -> None:
        for number in self._pages_of(session):
            del self._pages[number]

    def items(self, session: int | None = None) -> Iterator[tuple[int, int]]:
        """In the order of the ids."""
        for number in sorted(self._pages if session is None else self._pages_of(session)):
            for pair in enumerate(self._pages[number], number << _PAGE_SHIFT):
                if pair[1] >= 0:
                    yield pair

    def sessions(self) -> set[int]:
        return {number >> (SESSION_SHIFT - _PAGE_SHIFT) for number in self._pages}

    def _pages_of(self, session: int) -> list[int]:
        return [number for number in self._pages if number >> (SESSION_SHIFT - _PAGE_SHIFT) == session]
