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
from workyard.client.submission.options import from_home
from workyard.model.errors import BadInput
from workyard.run.blocks import DEFAULT_BYTES, Blocks
from workyard.run.fields import MARK, Fields, Row, Rows, Value, names_in
from workyard.run.files import CHECKED_ROWS, DeclaredFiles, MentionedFiles
from workyard.run.needs import Given, Needs, texts_of
from workyard.run.pacing import HaltFlag
from workyard.run.reshaping import Columns, Grouped, Headed, Recycled, Shuffled
from workyard.run.sources import Commands, CrossProduct, Lines, Linked, Listed, RowSource, rows_of
from workyard.run.template import Template, quoted
from workyard.shell.dialects import is_bourne

if TYPE_CHECKING:
    from workyard.run.table.rows import Table

SEPARATORS = (":::", ":::+", "::::", "::::+")
_NEEDED = {
    "--block": "--pipe",
    "--retry-failed": "--joblog",
    **dict.fromkeys(("-X", "-n", "-N", "--colsep", "--header", "--pipe"), "a command"),
}
_EXCLUDED = [
    (
        "--retry-failed",
        ("--pipe", "--input or --output", "a placeholder in --workdir", "a placeholder in a resource flag"),
        "give --resume instead",
    ),
    (
        "--pipe",
        (
            "-X",
            "--colsep",
            "--link",
            "--shuf",
            "--table",
            ":::",
            "a second -f",
            "--halt with %",
            "a placeholder in a resource flag",
        ),
        "--pipe reads one stream as it comes, and takes no values from it",
    ),
    ("-n", ("-N",), "give one of them"),
    ("--table", ("--colsep", "--header"), "--table finds its header and its separator itself"),
    ("--workdir", ("--input or --output",), "a task with declared files runs in a private directory"),
]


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
    needs: Given = field(default_factory=dict)
    ok_exit: list[int] | None = None
    max_args: int | None = None
    """This and the rest are the flags of `cli.parallel_flags`."""
    max_replace_args: int | None = None
    shares: int = 0
    """With -X, the number of slots."""
    colsep: str | None = None
    header: bool | None = None
    link: bool = False
    shuf: bool = False
    pipe: bool = False
    block: int | None = None
    workdir: str | None = None
    delay: str | None = None
    halt: HaltFlag | None = None
    tag: bool = False
    line_buffer: bool = False
    results: str | None = None
    joblog: str | None = None
    retry_failed: bool = False

    @property
    def group_size(self) -> int | None:
        return self.max_args if self.max_replace_args is None else self.max_replace_args

    @property
    def is_grouped(self) -> bool:
        return not self.pipe and bool(self.shares or self.group_size is not None)

    @property
    def rows(self) -> Rows:
        if self.is_grouped:
            return Rows.WORDS if self.shares or self.max_args is None else Rows.RAGGED
        return Rows.RAGGED if self.colsep and not self.header else Rows.FIXED

    def fingerprints(self) -> tuple[str, str]:
        """One for the command and one for the values, which name a private run between them."""
        program = re.search(r"\w[\w.+-]{0,19}", program_of(os.fsencode(" ".join(self.command))))
        files = [self.joblog] if self.retry_failed else self.files
        command = f"{program[0] if program else 'command'}-{_digest(self.command, self.inputs, self.outputs)}"
        return command, _digest(self.lists, files, self.table, os.getcwd())


def _digest(*parts: object) -> str:
    text = ascii(parts).encode()
    try:
        return hashlib.blake2b(text, digest_size=3).hexdigest()  # Stored runs are named by it.
    except (TypeError, ValueError):  # FIPS mode
        return hashlib.sha256(text).hexdigest()[:6]


class RunPlan:
    def __init__(self, wanted: TaskFlags) -> None:
        _check(wanted)
        self.flags, table = wanted, _table(wanted)
        self.blocks = _blocks(wanted) if wanted.pipe else None
        self.source = self.blocks or _source(wanted, table)
        self.title = " ".join(wanted.command)
        """Empty if each row is a whole command."""
        self.fields = fields = Fields(self.source.columns, wanted.rows)
        self.files = DeclaredFiles(wanted.inputs, wanted.outputs, fields)
        # Tasks that share their environment share a Spec, so a variable that varies goes in the command.
        varying = [text for text in wanted.env if re.search(MARK, fields.marked(text))]
        self.env = {
            name: value((), 0)
            for name, value in (_variable(text, fields) for text in wanted.env if text not in varying)
        }
        if (varying or wanted.workdir) and wanted.shell and not is_bourne(os.fsencode(wanted.shell)):
            option = f"--env {varying[0]!r}" if varying else "--workdir"
            raise BadInput(f"{option} cannot be set in {wanted.shell}", hint="leave out --shell")
        template = Template(wanted.command, fields, wanted.shell, not wanted.pipe) if wanted.command else None
        self.bare_command = _exporting(
            [_variable(text, fields) for text in varying],
            template.render if template else lambda row, number: row[0],
        )
        self.command = self.bare_command
        """With the change to --workdir."""
        self.workdir = _directory(fields.plain(wanted.workdir)) if wanted.workdir else None
        if self.workdir:
            self.command = _entering(self.workdir, self.bare_command)
        self.names = MentionedFiles(
            template.script.text if template else None, varying, wanted.workdir, fields
        )
        if wanted.results:
            fields.refuse_slot(wanted.results, "--results")
        self.needs = Needs(wanted.needs, fields)
        if table:
            table.used = [column for column in fields.used_columns if column < len(table.columns)]
        self._shuffled = Shuffled(self.source) if wanted.shuf else None
        self.source = self._shuffled or self.source
        if wanted.is_grouped:
            limit = self.command if wanted.max_replace_args is None and wanted.max_args != 0 else None
            self.source = Grouped(self.source, wanted.group_size, wanted.shares or 1, limit)
        self.total = self.source.count()
        if self.total is None and wanted.halt and wanted.halt.is_percent:
            self.source = Listed(list(rows_of(self.source)), self.source.columns)
            self.total = self.source.count()
        may_refuse = wanted.outputs or self.needs.varies or (template and template.may_refuse)
        if may_refuse and self.total is not None and self.total <= CHECKED_ROWS:
            for number, row in enumerate(rows_of(self.source), 1):
                self.command(row, number)
                self.files.of(row, number)
                self.needs.options(self.needs.cells(row, number), number)
            self.files.start_over()

    def tag(self, row: Row) -> bytes:
        return row[0] if self.flags.retry_failed else b" ".join(row)

    def shuffle_by(self, seed: str) -> None:
        if self._shuffled:
            self._shuffled.seed = seed


def _check(wanted: TaskFlags) -> None:
    """Refuse flags that have no meaning together."""
    declares = bool(wanted.inputs) or wanted.outputs is not None
    given = {
        "-X": wanted.shares,
        "-n": wanted.max_args is not None,
        "-N": wanted.max_replace_args is not None,
        "--colsep": wanted.colsep,
        "--header": wanted.header,
        "--link": wanted.link,
        "--shuf": wanted.shuf,
        "--pipe": wanted.pipe,
        "--block": wanted.block,
        "--table": wanted.table,
        ":::": wanted.lists,
        "a second -f": wanted.files[1:],
        "--halt with %": wanted.halt and wanted.halt.is_percent,
        "--workdir": wanted.workdir,
        "--input or --output": declares,
        "--retry-failed": wanted.retry_failed,
        "--joblog": wanted.joblog,
        "a placeholder in --workdir": "{" in (wanted.workdir or ""),
        "a placeholder in a resource flag": any("{" in text for _, text in texts_of(wanted.needs)),
        "a command": wanted.command,
    }
    for flag, others, hint in _EXCLUDED:
        for other in others if given[flag] else ():
            if given[other]:
                raise BadInput(f"{flag} cannot go with {other}", hint)
    for flag, needed in _NEEDED.items():
        if given[flag] and not given[needed]:
            raise BadInput(f"{flag} needs {needed}")
    if wanted.workdir == "...":
        raise BadInput(
            "Workyard has no --workdir ...", hint="--no-outputs gives each task a private directory"
        )
    if wanted.pipe and wanted.group_size == 0:
        raise BadInput("with --pipe, a block needs at least one line")


def _directory(given: Value) -> Value:
    """With ./ it is neither an option nor a name to look up in CDPATH."""
    return lambda row, number: os.path.join(b".", from_home(given(row, number)))


def _entering(directory: Value, command: Value) -> Value:
    def entered(row: Row, number: int) -> bytes:
        path = quoted(directory(row, number))
        return b"mkdir -p %b && cd %b || exit; %b" % (path, path, command(row, number))

    return entered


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
    needs = [text for _, text in texts_of(wanted.needs)]
    names = names_in([*wanted.command, *wanted.inputs, *(wanted.outputs or ()), *wanted.env, *needs])
    return Table(wanted.table, names, Choices(**wanted.table_choices))


def _blocks(wanted: TaskFlags) -> Blocks:
    path, end = (wanted.files or ["-"])[0], b"\0" if wanted.null else b"\n"
    os.stat(0 if path == "-" else path)
    return Blocks(path, wanted.block or DEFAULT_BYTES, wanted.group_size, bool(wanted.header), end)


def _source(wanted: TaskFlags, table: RowSource | None) -> RowSource:
    if wanted.retry_failed and wanted.joblog:
        from workyard.run.joblog import failed_in

        return Listed(failed_in(wanted.joblog.removeprefix("+"), wanted.ok_exit or [0]))
    separator_of_cells = wanted.colsep or ("\t" if wanted.header else None)

    def split(source: RowSource) -> RowSource:
        source = Columns(source, separator_of_cells, bool(wanted.colsep)) if separator_of_cells else source
        return Headed(source) if wanted.header else source

    def lines(path: str) -> RowSource:
        kind = Lines if wanted.command or wanted.null else Commands
        return split(kind(path, wanted.null, has_cells=bool(separator_of_cells)))

    sources = [*([table] if table else []), *map(lines, wanted.files)]
    for separator, *words in wanted.lists:
        is_list = separator.rstrip("+") == ":::"
        added: list[RowSource] = (
            [split(Listed([(os.fsencode(word),) for word in words]))] if is_list else list(map(lines, words))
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
    if wanted.link and len(sources) > 1:
        return Recycled(sources)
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
