"""What a user can say about a factory, checked once, before anything is submitted."""

import functools
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workyard.model import units
from workyard.model.amounts import Items, parse_amount, parse_offered
from workyard.model.errors import BadInput
from workyard.model.resources import KINDS, Request, is_size
from workyard.model.units import parse_duration_s, parse_wall_time_s, show_duration
from workyard.system import batch_job

BACKENDS = ("slurm", "condor", "pbs", "sge", "lsf", "kubernetes", "ssh", "local", "allocation")
_ALIASES = {"htcondor": "condor", "k8s": "kubernetes", "uge": "sge"}
_SITE_WORD = re.compile(r"\w[\w.,:@/+=-]*", re.ASCII)
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_MOST = 1_000_000

# A setting that the back end would drop is refused instead.
_BATCH = ("slurm", "condor", "pbs", "sge", "lsf")
_ONLY_FOR = {
    "account": _BATCH,
    "partition": ("slurm", "pbs", "sge", "lsf"),
    "directives": (*_BATCH, "kubernetes", "ssh"),
    "hosts": ("ssh",),
    "image": ("kubernetes",),
    "namespace": ("kubernetes",),
    "environment": (*_BATCH, "ssh", "local", "allocation"),
    "ship": (*_BATCH, "ssh", "local", "allocation"),
}


@dataclass(frozen=True)
class FactorySettings:
    """`None` leaves a choice to the planner. Build one with `read_settings`."""

    on: str
    max_workers: int | None = None
    min_workers: int = 0
    max_queued: int = 100
    size: Request = field(default_factory=Request)
    """Of each worker, with the named resources that it offers."""
    items: Items = field(default_factory=dict)
    asks_for_memory: bool = True
    """False if the memory was given as 0. Some sites refuse any job that asks."""
    features: tuple[str, ...] = ()
    time: float | None = None
    idle_timeout: float | None = None
    poll: float = 60.0
    account: str | None = None
    partition: str | None = None
    directives: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    wrapper: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    worker_options: tuple[str, ...] = ()
    environment: Path | None = None
    ship: bool = False
    scratch: Path | None = None
    hosts: tuple[str, ...] = ()
    image: str | None = None
    namespace: str | None = None
    # These two are for work_queue_factory alone.
    inputs: tuple[Path, ...] = ()
    """Files that each job finds in the directory where it starts."""
    worker_binary: Path | None = None
    """A program with the command line of work_queue_worker, to run in place of Workyard's."""

    @property
    def carried(self) -> list[Path]:
        return [*self.inputs, *filter(None, [self.worker_binary])]

    @property
    def idle_s(self) -> float:
        # A standing pool is submitted again each time that it idles out, so let that be rare.
        return self.idle_timeout or (900.0 if self.min_workers else 30.0)


def read_settings(on: str, **given: Any) -> FactorySettings:
    backend = _ALIASES.get(str(on).lower(), str(on).lower())
    if backend not in BACKENDS:
        raise BadInput(f"there is no back end called {on!r}", hint=f"choose from {', '.join(BACKENDS)}")
    if unknown := sorted(given.keys() - _READERS.keys()):
        raise BadInput(f"a factory has no setting {unknown[0]!r}", hint=f"choose from {', '.join(_READERS)}")
    values = {name: _READERS[name](value, name) for name, value in given.items() if value is not None}
    if hosts := _nodes_of_job() if backend == "allocation" else len(values.get("hosts", ())):
        values["max_workers"] = min(hosts, values.get("max_workers", hosts))
    if backend == "allocation":
        values.setdefault("min_workers", values["max_workers"])  # They are paid for already.
    amounts, items = values.pop("resources", ({}, {}))
    amounts |= {name: values.pop(name) for name in KINDS if name in values}
    size = Request.of({name: amount for name, amount in amounts.items() if amount or not is_size(name)})
    settings = FactorySettings(
        backend, size=size, items=items, asks_for_memory=amounts.get("memory") != 0, **values
    )
    _check_together(settings)
    return settings


def _nodes_of_job() -> int:
    if not (nodes := batch_job.node_count()):
        raise BadInput(
            "this is not inside a Slurm, PBS, LSF or Grid Engine job, so there is no allocation to use",
            hint="put the command in a job script, or have it submit jobs with --on slurm or the like",
        )
    return nodes


def how_time_was_read(value: Any) -> str:
    """Empty unless a batch system would take it for sixty times as long."""
    text = str(value).strip()
    if re.fullmatch(r"\d+(\.\d*)?", text):
        reading, advice = "seconds", f"{text}m for minutes, as sbatch"
    elif re.fullmatch(r"\d+:\d\d", text):
        reading, advice = "minutes:seconds", f"{text}:00 for hours:minutes, as bsub"
    else:
        return ""
    length = show_duration(parse_wall_time_s(value))
    return f"the time {text} is read as {reading}, so a job lasts {length}. Write {advice} would read it"


def _check_together(settings: FactorySettings) -> None:
    for name, backends in _ONLY_FOR.items():
        if getattr(settings, name) and settings.on not in backends:
            raise BadInput(f"{name} means nothing on {settings.on}", hint=f"it is for {', '.join(backends)}")
    if settings.max_workers is not None and settings.min_workers > settings.max_workers:
        raise BadInput(f"min_workers {settings.min_workers} is over max_workers {settings.max_workers}")
    if settings.on == "ssh" and not settings.hosts:
        raise BadInput("ssh needs a list of hosts", hint="give --hosts node1,node2 or --hosts @FILE")
    if settings.on == "kubernetes" and not settings.image:
        raise BadInput("kubernetes needs an image", hint="give --image, naming one with workyard installed")
    if settings.poll < 30:
        raise BadInput("poll must be 30 s or more: a batch system is shared with everyone")
    if settings.time is not None and settings.time < 60 and settings.on in _BATCH:
        raise BadInput(f"time is only {settings.time:g} s", hint="a bare number is seconds; try 30m or 4h")


whole_number = functools.partial(units.whole_number, most=_MOST)
_positive = functools.partial(whole_number, least=1)


def _word(value: Any, what: str) -> str:
    """Each batch system reads directives by its own quoting rules. These characters are plain in all."""
    if not _SITE_WORD.fullmatch(str(value)):
        raise BadInput(f"{what} {value!r} is not a name", hint="use letters, digits and . , : @ / + = - _")
    return str(value)


def _texts(value: str | Iterable[Any], what: str) -> tuple[str, ...]:
    texts = (value,) if isinstance(value, str) else tuple(map(str, value))
    if any("\0" in text for text in texts):
        raise BadInput(f"{what} holds a NUL character")
    return texts


def _lines(value: str | Iterable[str], what: str) -> tuple[str, ...]:
    return tuple(line.strip() for text in _texts(value, what) for line in text.splitlines() if line.strip())


def split_words(value: str | Iterable[str], what: str) -> tuple[str, ...]:
    """A list as it is, or text split as a shell would, with nothing expanded."""
    try:
        return _texts(shlex.split(value) if isinstance(value, str) else value, what)
    except ValueError as error:
        raise BadInput(f"{what} {value!r} cannot be split into words: {error}") from None


def _env(value: Mapping[str, Any] | Iterable[str], what: str) -> dict[str, str]:
    pairs = [f"{name}={text}" for name, text in value.items()] if isinstance(value, Mapping) else value
    env = {}
    for pair in _texts(pairs, what):
        name, equals, text = pair.partition("=")
        if not equals or not _VARIABLE.fullmatch(name):
            raise BadInput(f"{what} {pair!r} is not NAME=VALUE")
        env[name] = text
    return env


def _hosts(value: str | Iterable[str], what: str) -> tuple[str, ...]:
    hosts: list[str] = []
    for text in _texts(value, what):
        lines = [text]
        if text.startswith("@"):
            lines = existing_file(text[1:], what).read_text("utf-8-sig", errors="replace").splitlines()
        for line in lines:
            # An MPI host file has words such as slots=4 after each name.
            words = re.sub(r"#.*|\s\w+=\S*", "", line)
            hosts += [_word(host, "host") for host in re.findall(r"[^\s,;]+", words)]
    return tuple(dict.fromkeys(hosts))


def _path(value: Any, what: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(value)))


def existing_file(value: Any, what: str) -> Path:
    if not (path := _path(value, what)).exists() or path.is_dir():
        raise BadInput(f"{what}: there is no file {path}")
    return path


_READERS: dict[str, Any] = {
    "max_workers": _positive,
    "min_workers": whole_number,
    "max_queued": _positive,
    **{name: functools.partial(parse_amount, name, whole=True) for name in KINDS},
    "resources": parse_offered,
    "features": _texts,
    "time": parse_wall_time_s,
    "idle_timeout": parse_duration_s,
    "poll": parse_duration_s,
    "account": _word,
    "partition": _word,
    "directives": _lines,
    "setup": _texts,
    "wrapper": split_words,
    "env": _env,
    "worker_options": split_words,
    "environment": existing_file,
    "ship": lambda value, what: bool(value),
    "scratch": _path,
    "hosts": _hosts,
    "image": _word,
    "namespace": _word,
}
