"""What to run. A Spec holds what many tasks share, and a Task holds the rest.

One Task object makes the whole trip from client to warm process. Paths are bytes, because a
Linux file name need not be text.
"""

import re
from enum import IntEnum
from typing import Any

from msgspec import Struct, field

from workyard.model.data import Blob, Data, Named, TreeEntry
from workyard.model.errors import BadInput
from workyard.model.resources import Allocation, Request
from workyard.model.result import Result

SESSION_SHIFT = 40
"""A task or spec id is `session << SESSION_SHIFT | number`, so clients number their own tasks, from 1."""
CHILD = 1 << (SESSION_SHIFT - 1)
"""Set in the number of a task that a task submitted, and of its spec. The manager counts those."""
SLOT_MARK = b"\0"
"""See `Spec.first_slot`. No command can hold it otherwise."""
DEFAULT_GRACE_S = 3.0
CUT_OFF_GRACE_S = 3.0
"""How long an attempt that holds a pool resource outlives its worker's lease."""


def show_id(task_id: int) -> str:
    """ "17" for task 17 of a run's first client, "2.17" for that of session 2, and "c17" for a child."""
    session, number = divmod(task_id, 1 << SESSION_SHIFT)
    shown = f"c{number - CHILD}" if number & CHILD else str(number)
    return f"{session}.{shown}" if session else shown


def child_id(parent_id: int, number: int) -> int:
    return parent_id >> SESSION_SHIFT << SESSION_SHIFT | CHILD | number


def parse_id(text: str) -> int:
    found = re.fullmatch(r"(?:(\d{1,6})\.)?(c?)(\d{1,12})", text.strip())
    if not found:
        raise BadInput(f"{text!r} is not a task id", hint="give a number such as 17, or 2.17 after a resume")
    return int(found[1] or 0) << SESSION_SHIFT | CHILD * bool(found[2]) | int(found[3])


class Place(IntEnum):
    AUTO = 0
    """A sandbox if files are declared or the worker cannot see the origin; else the origin."""
    SANDBOX = 1
    """Always a sandbox, whose leftovers are discarded."""
    ORIGIN = 2
    """Always the submitter's directory, so only on workers that see it."""


class Origin(Struct, frozen=True):
    """The submitter's directory, and evidence by which a worker knows that it sees the same one."""

    path: bytes
    boot_id: str
    device: int
    inode: int
    marker: bytes = b""
    """A file with a random name under `path`, for workers on other hosts."""
    uid: int = -1
    changed_ns: int = 0
    """Its ctime, which with `inode` stands in for a marker that could not be written."""


class Host(Struct, array_like=True, frozen=True):
    name: str
    cores: int


class Spec(Struct, omit_defaults=True, kw_only=True):
    id: int
    category: str
    category_is_chosen: bool = False
    """The user named it. A default name comes from a command or a function, and is never published."""
    function: list[Data] = []
    """The function's snapshot (see `snapshot.manifest`); empty for commands."""
    code: bytes = b""
    """Identifies the function and the user's modules from one run of a program to the next."""
    initializer: bytes = b""
    """Identifies what a process calls before its first function. Only specs that agree share a process."""
    initializer_at: int = 0
    """Where the initializer's snapshot begins in `function`."""
    modules: Blob | None = None
    """The user's own modules, for `snapshot.importing`."""
    libraries: tuple[str, ...] = ()
    """Installed modules that the call's code reaches and the program has loaded. Not in its identity."""
    check_versions: bool = True
    versions: tuple[tuple[str, str], ...] = ()
    """Of the libraries, by top-level module. A worker with another major version is unfit."""
    interpreter: bytes = b""
    """The program's arguments and settings, for `pickling.interpreter`."""
    watched: list[bytes] = []
    """Paths among the strings that the function can see, if they are too many to repeat for each task."""
    python: str = ""
    """The interpreter that can load the function, such as "cpython-3.11"."""
    request: Request = Request()
    features: tuple[str, ...] = ()
    env: dict[bytes, bytes | None] = {}
    """None unsets a variable."""
    inherited_env: dict[bytes, bytes] = {}
    """Variables of the submitter's, laid over the worker's. Unlike `env`, no part of a task's identity."""
    program_env: bytes = b""
    """See `system.environment`. Only the user's own workers that see the origin are sent it."""
    umask: int | None = None
    """The program's, for commands. It holds only where `program_env` does."""
    withheld_env: tuple[bytes, ...] = ()
    """What other workers are sent instead: the names alone."""
    env_file: str = ""
    """What the journal has instead. See `manager.run.environments`."""
    nodes: int = 1
    """Above one, it holds so many whole workers of one group, each with at least `request`."""
    states_nodes: bool = False
    """`nodes` was given, so a command is told its nodes even if there is just one."""
    hosts: tuple[Host, ...] = ()
    """Those of one such attempt, its own first. The scheduler fills this in."""
    pin: bool = False
    """Run on CPUs that no other pinned task has."""
    holds_pool_resource: bool = False
    """Set by the scheduler. A worker that is cut off ends the attempt, so that another can have its turn."""
    checksums: bool = False
    """Set by a manager with a journal. A slot hashes large results while it has them in memory."""
    origin: Origin | None = None
    place: Place = Place.AUTO
    timeout_s: float | None = None
    expected_s: float = 0.0
    """Keeps the task off workers with less wall time left."""
    grace_s: float | None = None
    """How long an interrupted attempt has to stop. See `grace_of`."""
    checkpoint: bool = False
    """It has a directory that follows it from one attempt to the next."""
    retries: int = 0
    retry_delay_s: float = 0.0
    retry_on_loss: bool = True
    max_attempts: int | None = None
    """Replaces the default count of losses: fail once started this often. 0 means no limit."""
    ok_exit: tuple[int, ...] = (0,)
    shell: bytes = b""
    """The program that reads commands. Empty means bash, or sh on a node without it."""
    pipefail: bool = True
    """A failed stage of a pipeline fails the command."""
    stock_shell: bool = False
    """Run commands as stock does: with /bin/sh, taking the exit code at once, and killing what is left."""
    temporary: bool = False
    """Large results stay on the worker, and are computed again if it is lost."""
    made_in: bytes = b""
    """A directory for `journal.output_owners`. If given, old outputs are cleared before each attempt."""
    first_slot: int = 0
    """If given, commands get their slot's number for `SLOT_MARK`. The manager adds to it for each worker."""
    reports_start: bool = False
    """A command's result says when and where it started."""
    streams_output: bool = False
    """What it prints is sent to its program while it runs."""
    keeps_failed: bool = False
    """A failed attempt's outputs are kept, apart from their destinations."""
    keeps_edits: bool = False
    """With `made_in`: an old output that is not as its task left it is moved aside, and not cleared."""
    mirrors_origin: bool = False
    """With `made_in`: a sandbox has the origin's directories above its outputs, and all new files return."""
    links_inputs: bool = False
    """A sandbox has links to the large inputs that its worker sees. See `worker.task.linked_inputs`."""
    links_writable: bool = False
    """Even to those that the task could change. Otherwise the worker copies them from where they are."""
    levels_above: int = 0
    """The names of files in a sandbox may start with `../` this many times."""
    output_grace_s: float = 0.0
    """How long to wait for an output that the task may have written straight to its destination."""

    whole_worker: bool = False
    """Allocate by Work Queue's rules: nothing stated takes a whole worker, and shares are proportional."""
    enforce: bool = True
    """Kill an attempt that outgrows its memory or disk."""
    merge_stderr: bool = False
    """What it writes to standard error goes to standard output."""
    fresh_function: bool = False
    """Each call loads its function afresh, and starts from the same variables."""
    numbered_sandbox: bool = False
    """Its sandbox is `t.<number>` in the workspace, and holds its TMPDIR. It may write to `..`."""
    stock_variables: bool = False
    """Set WORK_QUEUE_SANDBOX, set the allocation's sizes and GPUs over `env`, and inherit no DISPLAY."""
    exit_is_result: bool = False
    """A non-zero exit is passed on as a shell gives it, still owes its outputs, and halts no category."""
    merge_outputs: bool = False
    """An output directory is added to the one at its destination, and does not replace it."""
    strict_outputs: bool = False
    """An output that is written straight to its destination, or finds no room there, fails the task."""
    time_transfers: bool = False
    """Its result says how long its inputs and outputs took."""
    flagged: bool = field(default=False, name="work_queue")
    """What 0.1.0 journaled in place of `STOCK_OPTIONS`. `RunState` replaces it, and nothing else reads it."""
    depth: int = 0
    """How many tasks lie above its own: 1 for those that a program's tasks submit."""
    coprocess: str = ""
    """The body names a function of this coprocess."""


def grace_of(spec: Spec) -> float:
    """Work Queue kills a task at once."""
    if spec.grace_s is None:
        return 0.0 if spec.stock_shell else DEFAULT_GRACE_S
    return spec.grace_s


STOCK_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("stock_shell", "merge_stderr", "fresh_function", "numbered_sandbox"), True),
    **dict.fromkeys(("stock_variables", "exit_is_result", "merge_outputs", "strict_outputs"), True),
    "time_transfers": True,
}
"""The fields of a Spec by which a task runs as it would under Work Queue."""


class Input(Struct, omit_defaults=True):
    """One of `path`, `url`, `command` and `entries` gives the content."""

    name: bytes
    """Relative to the sandbox."""
    path: bytes = b""
    """An absolute path, read when the task is dispatched. The manager then fills in `entries`."""
    url: str = ""
    command: bytes = b""
    """Run at the worker, with `%%` standing for the path to create."""
    entries: list[TreeEntry] = []
    piece: tuple[int, int] | None = None
    """The offset and length of the part of `path` to send."""
    staged: bool = True
    """False if the task reads it in place, so that it only counts towards the task's identity."""
    cache: bool = True
    """Whether a worker may keep what a URL or command gave, or a stock worker a large file."""
    shallow: bool = False
    """A directory that other tasks write into, so that a resume asks only whether it is there."""
    copied: bool = False
    """Set by the manager, if a link will not do in spite of `Spec.links_inputs`."""


class When(IntEnum):
    SUCCESS = 0
    FAILURE = 1
    ALWAYS = 2


class Output(Struct, omit_defaults=True):
    name: bytes
    path: bytes
    """The absolute destination."""
    when: When = When.SUCCESS
    staged: bool = True
    """False if the task writes the destination itself. The manager only checks that it is there."""
    watch: bool = False
    """Copy it back as it grows."""
    executable: bool = False
    shallow: bool = False
    """As for an input. It is never cleared."""
    keep: bool = False
    """Nothing at the destination is the task's to clear, and it is enough that something is there."""
    deleted: bool = False
    """It is gone and nobody needs it, so a resume takes it to be as the task left it."""


class Parent(Struct, array_like=True):
    id: int
    uses_value: bool = False
    result: Result | None = None
    """Set by the client if it has seen the parent succeed, else by the manager before dispatch."""
    stream: int = 0
    """How many calls were given its value before this one. It picks the stream of any generator in it."""


class Extra(Struct, omit_defaults=True, kw_only=True):
    """What few tasks have."""

    parts: list[Data] = []
    """Large arguments and buffers, to which the body refers by position; or a command's standard input."""
    parents: list[Parent] = []
    inputs: list[Input] | None = None
    outputs: list[Output] | None = None
    """None means undeclared, so that new files left in a sandbox fail the task."""
    watched: list[bytes | Named] = []
    """What the task names, for a resume to check. A bare path is an argument."""
    directories: list[bytes] = []
    """To be made in the sandbox. The manager fills this in for `Spec.mirrors_origin`."""
    unlisted_to: bytes = b""
    """Where a relay holds the files that return under `Spec.mirrors_origin` without being outputs."""
    checkpoint: Blob | None = None
    """What the attempt goes on from. The manager fills this in."""
    key: str | None = None
    label: str = ""
    workdir: bytes = b""
    """Where `script` runs, from the origin. It is made if need be. The body does as much by itself."""
    script: bytes = b""
    """What is run in place of a command's body, which stays its identity and what people are shown."""
    adopt: bool = False
    """On resume, outputs that exist count as its success if no parent has to run: another tool made them."""
    remakes: list[int] = []
    """Earlier tasks that are up to date but for deleted outputs, which this one runs only to make again."""
    starts_early: bool = False
    """It may start on a parent's unconfirmed result, since a second attempt undoes all that the first did."""
    names_unlisted: bool = False
    """A rule's command names more than its listed files, so it may reach those by another way."""
    follows: int = 0
    """The parent that is sent with it, to run just before. The manager fills this in."""
    not_before: float = 0.0
    deadline: float | None = None
    """This and `not_before` are in seconds since the epoch."""
    lineage: bytes = b""
    """Of a journaled child: its parent's name and then its own, which are the same in a resumed run."""
    streams: bytes = b""
    """The stream that each of a call's random generators draws from. See `pickling.generators`."""


class Task(Struct, array_like=True, gc=False, omit_defaults=True):
    id: int
    spec: int
    body: bytes
    """Pickled arguments, or a shell command."""
    attempt: int = 0
    """Raised by the scheduler at each dispatch."""
    priority: float = 0.0
    extra: Extra | None = None
    unstarted: int = 0
    """How many of its attempts were handed back before they began."""


def start_number(task: Task) -> int:
    """The attempt's number as the task itself is told it."""
    return task.attempt - task.unstarted


def used_parents(task: Task) -> list[Parent]:
    """Those whose values are among its arguments."""
    return [parent for parent in task.extra.parents if parent.uses_value] if task.extra else []


def leader_of(task: Task) -> int:
    """See `Extra.follows`. Zero if it has none."""
    return task.extra.follows if task.extra else 0


def script_of(task: Task) -> bytes:
    return (task.extra and task.extra.script) or task.body


class Batch(Struct, array_like=True):
    """Attempts of one spec for one worker, which starts them as room and inputs allow."""

    spec: int
    allocation: Allocation
    tasks: list[Task]
