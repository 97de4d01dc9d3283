"""What a command line asks for: its rows, and the command, files and variables of each row's task."""

import hashlib
import os
import re
import stat
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Any

from workyard.client.submission.named_files import program_of
from workyard.model.errors import BadInput
from workyard.run.fields import MARK, Fields, Row, Value, names_in
from workyard.run.files import CHECKED_ROWS, DeclaredFiles, MentionedFiles
from workyard.run.sources import Commands, CrossProduct, Lines, Linked, Listed, RowSource, rows_of
from workyard.run.template import Template, quoted
from workyard.shell.dialects import is_bourne

if TYPE_CHECKING:
    from workyard.run.table.rows import Table

SEPARATORS = (":::", ":::+", "::::", "::::+")


@dataclass
class TaskFlags:
    """The parts of the command line that decide which tasks there are."""

    command: list[str]
    lists: list[list[str]] = field(default_factory=list)
    """Each starts with its separator."""
    files: list[str] = field(default_factory=list)
    table: str | None = None
    null: bool = False
    table_choices: dict[str, Any] = field(default_factory=dict)
    """The fields of `table.layout.Choices` that were given."""
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] | None = None
    """None leaves them undeclared, so that a task which leaves files in a private directory fails."""
    env: list[str] = field(default_factory=list)
    shell: str | None = None

    def fingerprints(self) -> tuple[str, str]:
        """One for the command and one for the values, which name a private run between them."""
        program = re.search(r"\w[\w.+-]{0,19}", program_of(os.fsencode(" ".join(self.command))))
        command = f"{program[0] if program else 'command'}-{_digest(self.command, self.inputs, self.outputs)}"
        return command, _digest(self.lists, self.files, self.table, os.getcwd())


def _digest(*parts: object) -> str:
    text = ascii(parts).encode()
    try:
        return hashlib.blake2b(text, digest_size=3).hexdigest()  # Stored runs are named by it.
    except (TypeError, ValueError):  # FIPS mode
        return hashlib.sha256(text).hexdigest()[:6]


class RunPlan:
    def __init__(self, wanted: TaskFlags) -> None:
        table = _table(wanted)
        self.source = _source(wanted, table)
        self.title = " ".join(wanted.command)
        """Empty if each row is a whole command."""
        fields = Fields(self.source.columns)
        self.files = DeclaredFiles(wanted.inputs, wanted.outputs, fields)
        # Tasks that share their environment share a Spec, so a variable that varies goes in the command.
        varying = [text for text in wanted.env if re.search(MARK, fields.marked(text))]
        self.env = {
            name: value((), 0)
            for name, value in (_variable(text, fields) for text in wanted.env if text not in varying)
        }
        if varying and wanted.shell and not is_bourne(os.fsencode(wanted.shell)):
            raise BadInput(f"--env {varying[0]!r} cannot be set in {wanted.shell}", hint="leave out --shell")
        template = Template(wanted.command, fields, wanted.shell) if wanted.command else None
        self.command = _exporting(
            [_variable(text, fields) for text in varying],
            template.render if template else lambda row, number: row[0],
        )
        self.names = MentionedFiles(template.script.text if template else None, varying, fields)
        if table:
            table.used = [column for column in fields.used_columns if column < len(table.columns)]
        self.total = self.source.count()
        may_refuse = wanted.outputs or (template and template.may_refuse)
        if may_refuse and self.total is not None and self.total <= CHECKED_ROWS:
            for number, row in enumerate(rows_of(self.source), 1):
                self.command(row, number)
                self.files.of(row, number)


def _exporting(variables: list[tuple[bytes, Value]], command: Value) -> Value:
    def exported(row: Row, number: int) -> bytes:
        settings = [b"%b=%b" % (name, quoted(value(row, number))) for name, value in variables]
        return b"export %b; %b" % (b" ".join(settings), command(row, number))

    return exported if variables else command


def _table(wanted: TaskFlags) -> "Table | None":
    if wanted.table is None:
        for name in wanted.table_choices.keys() - {"encoding", "commas"}:
            raise BadInput(f"--{name.replace('_', '-')} needs --table FILE")
        return None
    from workyard.run.table.layout import Choices
    from workyard.run.table.rows import Table

    if not wanted.command:
        raise BadInput("--table needs a command", hint="workyard run --table params.csv 'sim {n}'")
    names = names_in([*wanted.command, *wanted.inputs, *(wanted.outputs or ()), *wanted.env])
    return Table(wanted.table, names, Choices(**wanted.table_choices))


def _source(wanted: TaskFlags, table: RowSource | None) -> RowSource:
    def lines(path: str) -> RowSource:
        return (Lines if wanted.command or wanted.null else Commands)(path, wanted.null)

    sources = [*([table] if table else []), *map(lines, wanted.files)]
    for separator, *words in wanted.lists:
        is_list = separator.rstrip("+") == ":::"
        added: list[RowSource] = (
            [Listed([(os.fsencode(word),) for word in words])] if is_list else list(map(lines, words))
        )
        if not added:
            raise BadInput(f"{separator} needs the name of a file")
        if separator.endswith("+") and sources:
            added[0] = Linked(sources.pop(), added[0])
        sources += added
    # A terminal, or the /dev/null of a batch job.
    if not sources and stat.S_ISCHR(os.stat(0).st_mode):
        raise BadInput(
            "no values were given, so there is nothing to run",
            hint="put ::: before them, as in: workyard run 'gzip -k {}' ::: *.txt",
        )
    if not wanted.command and sum(len(source.columns) for source in sources) > 1:
        raise BadInput("several lists need a command to combine them", hint="workyard run 'sim {1} {2}' ...")
    return reduce(CrossProduct, sources or [lines("-")])


def _variable(text: str, fields: Fields) -> tuple[bytes, Value]:
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise BadInput(
            f"--env {text!r} names no variable", hint="give NAME=VALUE, or NAME to pass on your own"
        )
    if equals:
        return name.encode(), fields.plain(value)
    if (own := os.environb.get(name.encode())) is None:
        raise BadInput(f"--env {name}: that variable is not set here", hint=f"give {name}=VALUE")
    return name.encode(), lambda row, number: own


def split_lists(words: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """The words before the first separator, and each separator with the words that follow it."""
    groups: list[list[str]] = [[]]
    for word in words:
        if word in SEPARATORS:
            groups.append([])
        groups[-1].append(word)
    return groups[0], groups[1:]
