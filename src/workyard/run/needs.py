"""The resource flags of a run, which may have placeholders and so differ from row to row."""

import os
import re
from collections.abc import Mapping
from typing import Any

from workyard.client.submission.options import TaskOptions
from workyard.model.errors import BadInput
from workyard.run.fields import MARK, Fields, Row

Given = Mapping[str, str | list[str]]
"""By the name of a task's option. A flag that may be repeated has a list."""
Cells = tuple[bytes, ...]
_KEPT = 4096


def texts_of(given: Given) -> list[tuple[str, str]]:
    return [(name, text) for name, value in given.items() for text in _listed(value)]


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def never_large(_: object) -> Any:
    raise AssertionError("the command line gives no data of its own")


class Needs:
    def __init__(self, given: Given, fields: Fields) -> None:
        self._given = given
        varying = [(name, text) for name, text in texts_of(given) if re.search(MARK, fields.marked(text))]
        self._names = list(dict.fromkeys(name for name, _ in varying))
        self._texts = texts_of({name: given[name] for name in self._names})
        for _, text in varying:
            fields.refuse_slot(text, "a resource flag")
        self._values = [fields.plain(text) for _, text in self._texts]
        marked = [fields.marked(text) for _, text in self._texts]
        self._blanks = [re.sub(MARK, "", text).strip() if re.search(MARK, text) else None for text in marked]
        """What each flag comes to if its cells are empty."""
        self._checked: dict[Cells, dict[str, Any]] = {}
        self.varies = bool(varying)
        self.fixed = {name: value for name, value in given.items() if name not in self._names}

    def by_row(self, name: str) -> bool:
        return name in self._names

    def cells(self, row: Row, number: int) -> Cells:
        """Equal for rows that need the same."""
        return tuple([value(row, number) for value in self._values])

    def options(self, cells: Cells, number: int) -> dict[str, Any]:
        """Those that vary, once checked. A flag whose cells are empty is as if it were not given."""
        if cells not in self._checked:
            options: dict[str, Any] = {}
            for (name, _), cell, blank in zip(self._texts, cells, self._blanks, strict=True):
                if (text := os.fsdecode(cell).strip()) != blank:
                    is_list = isinstance(self._given[name], list)
                    options[name] = [*options.get(name, ()), text] if is_list else text
            try:
                TaskOptions().with_(never_large, **options)
            except BadInput as error:
                raise BadInput(f"task {number}: {error.args[0]}", error.hint) from None
            if len(self._checked) >= _KEPT:
                self._checked.clear()
            self._checked[cells] = options
        return self._checked[cells]
