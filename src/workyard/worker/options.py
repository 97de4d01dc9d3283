"""How a worker is started."""

from msgspec import Struct

from workyard.model.amounts import Items
from workyard.model.resources import Request


class WorkerOptions(Struct, kw_only=True):
    targets: list[str] = []
    """Names of runs, or HOST:PORT."""
    resources: Request = Request()
    """What it leaves open is offered as the job was granted it."""
    items: Items = {}
    """For those of its named resources that are lists."""
    features: list[str] = []
    exclusive: bool = False
    wall_time_s: float | None = None
    idle_timeout_s: float = 900.0
    connect_timeout_s: float | None = None
    """How long to go on without a manager, if not the idle time-out."""
    workdir: str | None = None
    catalog: str | None = None
    ticket: str | None = None
    """A file, or "-" for the standard input."""
    group: str = ""
    job: str = ""
    factory: str = ""
    relay: bool = False
    local: bool = False
    """Started by the program itself: quiet, never idle, and gone when its standard input ends."""

    # For those who start it as a Work Queue worker.
    password: bytes | None = None
    insecure: bool = False
    """With this or a password, it also serves stock managers."""
    ssl: bool = False
    coprocess: str = ""
    coprocesses: int = 0
    """How many copies of it to run; by default one for each core."""
    regex: bool = False
    connection_mode: str = ""
    single_shot: bool = False
    os: str = ""
    arch: str = ""
