"""A table's rows as JX objects, for `flow --table`.

`run` finds a table's header by the names that its command uses, and matches them whatever their case. Here
the workflow's text takes the command's place: with `row["sample_id"]` in it, the column `Sample ID` gets
that key too.
"""

import re
from collections.abc import Collection
from typing import Any

from workyard import jx
from workyard.flow.load import jx_errors_as_bad_input
from workyard.model.errors import BadInput
from workyard.run.fields import column_key
from workyard.run.table.layout import Choices
from workyard.run.table.rows import Table

_TOKEN = re.compile(
    r"""\#.*
    | \[\s*"(?P<key>[^"\\]*)"\s*\]
    | "(?P<text>(?:[^"\\]|\\.)*)"(?P<defines>\s*:)?
    | \bfor\s+(?P<bound>\w+)
    | (?P<variable>\b[A-Za-z_]\w*\b)(?!\s*\()""",
    re.VERBOSE,
)
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def _names_in(text: str, arguments: Collection[str]) -> set[str]:
    """What could be a column: the keys that are looked up, and the variables that nothing else sets."""
    keys, variables, bound = set(), set(), set(arguments)
    for token in _TOKEN.finditer(text):
        keys.add(token["key"])
        variables.update([token["variable"], *_PLACEHOLDER.findall(token["key"] or token["text"] or "")])
        bound.add(token["text"] if token["defines"] else token["bound"])
    return set(filter(None, keys | (variables - bound)))


def read_rows(path: str, choices: dict[str, Any], workflow: str, defines: list[str]) -> list[dict[str, str]]:
    """`defines` are the texts of `--jx-define`, which may use the rows too."""
    with jx_errors_as_bad_input():
        text = "\n".join([jx.SourceText.read(workflow).text, *(one.partition("=")[2] for one in defines)])
    names = _names_in(text, [one.partition("=")[0].strip() for one in defines])
    if not re.search(r"\brows\b", text):
        raise BadInput(
            f"--table sets rows, which {workflow} never uses", hint="in JX, write: RULE for row in rows"
        )
    table = Table(path, set(map(column_key, names - {"rows"})), Choices(**choices))
    columns = _columns(table, names, path)
    mentioned = column_key(text)
    table.used = sorted({place for key, place in columns.items() if column_key(key) in mentioned})
    table.count()
    rows = (row for batch in table.batches() for row in batch)
    return [{key: row[place].decode() for key, place in columns.items()} for row in rows]


def _columns(table: Table, names: set[str], path: str) -> dict[str, int]:
    """Each key's column. One with no name goes by its number."""
    headings = [heading or str(number) for number, heading in enumerate(table.columns, 1)]
    columns = {heading: place for place, heading in enumerate(headings)}
    for name in sorted(names):
        alike = [place for place, heading in enumerate(headings) if column_key(heading) == column_key(name)]
        places = [place for place in alike if headings[place] == name] or alike
        if len(places) > 1:
            raise BadInput(
                f"columns {places[0] + 1} and {places[1] + 1} of {path} are both called {name!r}",
                hint="rename one of them",
            )
        if places:
            columns[name] = places[0]
    return columns
