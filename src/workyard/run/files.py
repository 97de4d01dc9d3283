"""The files that `--input` and `--output` declare for each row, and those that its command names."""

import hashlib
import itertools
import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from workyard.client.submission.command_files import CommandFiles
from workyard.client.submission.options import from_home, url_name
from workyard.model.data import Named
from workyard.model.errors import BadInput
from workyard.run.fields import Fields, Row, Rows, Value, shown
from workyard.run.template import quoted

CHECKED_ROWS = 100_000
"""Checks that take memory or delay the start look at no more rows than this."""

_File = tuple[Value | None, Value]
"""The name in the task's directory, if one was given, and the path here."""


class DeclaredFiles:
    def __init__(self, inputs: Sequence[str], outputs: Sequence[str] | None, fields: Fields) -> None:
        self.declared = bool(inputs) or outputs is not None
        self._inputs = [_file(text, fields, "--input") for text in inputs]
        self._outputs = None if outputs is None else [_file(text, fields, "--output") for text in outputs]
        self._views = fields.views
        self._writers: dict[str, int] = {}
        self._later = defaultdict[bytes, bytearray](bytearray)
        """Digests of the outputs past `CHECKED_ROWS`, under their first two bytes: ten bytes for each."""

    def of(self, row: Row, number: int) -> dict[str, dict[str, str] | None]:
        """The task's `inputs` and `outputs` options."""
        views = self._views(row)
        outputs = None if self._outputs is None else _named(self._outputs, views, number)
        for path in dict.fromkeys(map(os.path.normpath, (outputs or {}).values())):
            self._claim(path, number)
        return {"inputs": _named(self._inputs, views, number) or None, "outputs": outputs}

    def start_over(self) -> None:
        """The rows will come again, perhaps in another order."""
        self._writers.clear()
        self._later.clear()

    def _claim(self, path: str, number: int) -> None:
        if number <= CHECKED_ROWS:
            first = self._writers.setdefault(path, number)
        else:
            first = self._writers.get(path) or (0 if self._is_repeat(path) else number)
        if first != number and not path.startswith("/dev/"):
            tasks = f"tasks {first} and {number}" if first else f"task {number} and an earlier one"
            raise BadInput(
                f"{tasks} would both write {path}, and one's work would be lost",
                hint="give each its own name, as with {} or {#} in --output",
            )

    def _is_repeat(self, path: str) -> bool:
        digest = hashlib.blake2b(os.fsencode(path), digest_size=12).digest()
        if digest[2:] in (seen := self._later[digest[:2]]):
            return True
        seen += digest[2:]
        return False


class MentionedFiles:
    """`template` is marked, or None if each row is a whole command. `settings` are variables that vary."""

    def __init__(
        self, template: str | None, settings: Sequence[str], workdir: str | None, fields: Fields
    ) -> None:
        before = "".join(f"export {shlex.quote(fields.marked(text))}\n" for text in settings)
        before += f"cd {shlex.quote(fields.marked(workdir))}\n" if workdir else ""
        self._text = None if template is None else before + template
        self._workdir = fields.plain(workdir) if workdir else None
        self._fields = fields

    def finder(self, env: Mapping[bytes, bytes | None]) -> Callable[[Row, int], list[bytes | Named]]:
        files = CommandFiles(os.getcwdb(), env, once=self._text is not None)
        fields, workdir = self._fields, self._workdir
        if self._text is None and workdir:
            return lambda row, number: files.named_in(
                b"cd %b; %b" % (quoted(shown(workdir(row, number))), row[0])
            )
        if self._text is None:
            return lambda row, number: files.named_in(row[0])
        form = files.form(self._text)
        values = list(map(fields.value, form.marks))
        if fields.rows is Rows.FIXED and not fields.uses_slot:
            return lambda row, number: form.named([value(row, number) for value in values])

        def named(row: Row, number: int) -> list[bytes | Named]:
            views = fields.views(row)
            columns = [[value(view, number) for view in views] for value in values]
            if fields.uses_slot:
                columns = [list(map(shown, column)) for column in columns]
            return form.named_by_many(list(dict.fromkeys(zip(*columns, strict=True))) or [()])

        return named


def _file(text: str, fields: Fields, option: str) -> _File:
    name, path = split_name(fields.refuse_slot(text, option))
    return None if name is None else fields.filled(name), fields.filled(path)


def split_name(text: str) -> tuple[str | None, str]:
    """Read [NAME=]PATH."""
    name, equals, path = text.partition("=")
    return (name, path) if equals and "://" not in name else (None, text)


def _named(files: list[_File], views: list[Row], number: int) -> dict[str, str]:
    pairs = (
        (os.fsdecode(name(row, number)) if name else None, os.fsdecode(path(row, number)))
        for (name, path), row in itertools.product(files, views)
    )
    return by_name(pairs, number)


def by_name(files: Iterable[tuple[str | None, str]], number: int) -> dict[str, str]:
    """From each name in the directory of the task with this number, to its path or URL."""
    named: dict[str, str] = {}
    for name, path in files:
        given = from_home(path)
        inside = given if name is None else name
        if name is None and (from_url := url_name(given)):
            inside = from_url
        elif name is None and os.path.normpath(given).startswith(("/", "../")):
            inside = os.path.basename(given.rstrip("/"))
        if named.setdefault(inside, given) != given:
            raise BadInput(f"task {number} has two files named {inside!r}", hint="give each as NAME=PATH")
    return named
