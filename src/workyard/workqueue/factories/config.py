"""work_queue_factory's options and configuration file, as the settings of a Workyard factory."""

import argparse
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workyard import jx
from workyard.factory.settings import FactorySettings, existing_file, read_settings, whole_number
from workyard.model.errors import BadInput, say
from workyard.model.units import parse_duration_s, parse_size_mb
from workyard.workqueue.factories.target import Target
from workyard.workqueue.mark import is_ours

# The file's keys are the names of flags, but for two.
_RENAMED = {"master_name": "manager_name", "worker_extra_options": "extra_options"}
IN_FILE = frozenset(
    "autosize capacity condor_requirements cores disk extra_options factory_name factory_timeout "  # noqa: SIM905
    "foremen_name gpus manager_name max_workers memory min_workers tasks_per_worker timeout "
    "workers_per_cycle".split()
)
_FILE_LIMIT = 1 << 20


@dataclass(frozen=True)
class Config:
    settings: FactorySettings
    target: Target
    tasks_per_worker: int
    exit_after_s: float
    above: Target | None
    """With -F, `target` is the foremen, and these are the managers whose tasks they will fetch."""
    factory_name: str | None


class ConfigFile:
    """The file overrides the flags. A bad one is an error at the start, and is passed over later."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._stamp = self._read_stamp()
        self._config = self._load()

    def current(self) -> Config:
        if (stamp := self._read_stamp()) != self._stamp:
            self._stamp = stamp
            try:
                self._config = self._load()
            except (BadInput, OSError) as error:
                say(f"keeping the settings as they were: {error}")
        return self._config

    def _read_stamp(self) -> object:
        try:
            status = os.stat(self._args.config_file or "")
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _load(self) -> Config:
        options = vars(self._args)
        if path := self._args.config_file:
            options = options | _read(Path(path))
            options["tasks_per_worker"] = options["tasks_per_worker"] or options["cores"]
        return _config(argparse.Namespace(**options))


def _read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _FILE_LIMIT:
        raise BadInput(f"{path} is over 1 MB, too large for a factory's configuration")
    try:
        # As stock reads it: comments and trailing commas are allowed.
        document = jx.parse_data(path.read_text("utf-8-sig"))
    except (UnicodeError, jx.JxError) as error:
        raise BadInput(f"{path} is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise BadInput(f"{path} must hold one JSON object", hint='such as {"max-workers": 20}')
    options = {}
    for key, value in document.items():
        name = key.strip().lower().replace("-", "_")
        if (name := _RENAMED.get(name, name)) not in IN_FILE:
            say(f"{path}: {key!r} is not a factory's setting, and has no effect")
        elif isinstance(value, list | dict):
            raise BadInput(f"{path}: {key} must be a number or text")
        elif value is not None:
            options[name] = [str(value)] if name == "condor_requirements" else str(value).strip()
    return options


def _config(args: argparse.Namespace) -> Config:
    directives = [args.batch_options or os.environ.get("BATCH_OPTIONS", "")]
    if args.batch_type == "condor":
        directives += requirements(args.condor_requirements)
        if stated(args.autosize):
            directives += whole_slots(args)
    settings = read_settings(
        args.batch_type,
        cores=stated(args.cores),
        memory=stated(args.memory),
        disk=stated(args.disk),
        gpus=None if str(args.gpus).startswith("-") else args.gpus,
        features=args.feature,
        max_queued=stated(args.workers_per_cycle),
        idle_timeout=args.timeout,
        directives=None if args.batch_type == "local" else directives,
        wrapper=" ".join(reversed(args.wrapper)),
        env=args.env,
        worker_options=f"{args.extra_options} {'--ssl' * args.ssl} {'--insecure' * is_insecure()}",
        environment=args.poncho_env,
        scratch=args.scratch_dir,
        image=args.k8s_worker_image or args.k8s_image,
    )
    most, least = whole_number(args.max_workers, "max-workers"), whole_number(args.min_workers, "min-workers")
    # Stock jobs get the site's default time, or what -B asks for.
    settings = replace(settings, max_workers=most, min_workers=min(least, most), time=math.inf)
    managers = Target.read(args.manager_name, args.address, args.catalog, args.password)
    foremen = args.foremen_name and Target.read(args.foremen_name, (), args.catalog, args.password)
    return Config(
        _with_files(settings, args),
        foremen or managers,
        whole_number(stated(args.tasks_per_worker) or 1, "tasks-per-worker"),
        parse_duration_s(args.factory_timeout, "factory-timeout")
        if stated(args.factory_timeout)
        else math.inf,
        managers if foremen else None,
        args.factory_name,
    )


def _with_files(settings: FactorySettings, args: argparse.Namespace) -> FactorySettings:
    inputs = tuple(existing_file(name, "--wrapper-input") for name in args.wrapper_input)
    binary = existing_file(args.worker_binary, "--worker-binary") if args.worker_binary else None
    # Programs often name the work_queue_worker that they find on PATH, which here is Workyard's own.
    settings = replace(settings, inputs=inputs, worker_binary=None if binary and is_ours(binary) else binary)
    if settings.carried and settings.on == "kubernetes":
        raise BadInput(f"{settings.carried[0]} cannot be sent to a pod", hint="put it in the image")
    if len({file.name for file in settings.carried}) < len(set(settings.carried)):
        raise BadInput("two of the files for the jobs have the same name", hint="rename one")
    return settings


def whole_slots(args: argparse.Namespace) -> list[str]:
    """Lines for HTCondor that ask for all of a slot. The sizes in `args` become the least, and are unset."""
    least = {
        "Cpus": whole_number(stated(args.cores) or 1, "cores"),
        "Memory": parse_size_mb(stated(args.memory) or 1024, "memory"),
        "Disk": parse_size_mb(stated(args.disk) or 1024, "disk") * 1024,
    }
    args.cores = args.memory = args.disk = None
    return [f"request_{name.lower()} = max({{{amount}, TARGET.{name}}})" for name, amount in least.items()]


def is_insecure() -> bool:
    """Under `workyard dropin --insecure`. A job may not inherit the variable, so its worker gets the flag."""
    return os.environ.get("WORKYARD_INSECURE") == "1"


def stated(amount: str | None) -> str | None:
    """To stock, zero and negative amounts mean unset."""
    return None if amount is None or amount == "0" or amount.startswith("-") else amount


def requirements(expressions: list[str]) -> list[str]:
    """The line for HTCondor that asks for all of them, if there are any."""
    return ["requirements = " + " && ".join(f"({each})" for each in expressions)] if expressions else []


def join_values(argv: list[str], flags: dict[str, str]) -> list[str]:
    """These flags take other flags as their value, which argparse accepts only after `=`. Short to long."""
    joined, words = [], iter(argv)
    for word in words:
        long = flags.get(word, word)
        value = next(words, None) if long in flags.values() else None
        joined.append(word if value is None else f"{long}={value}")
    return joined
