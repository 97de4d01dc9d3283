"""work_queue_factory serves every manager that matches: a factory for each, in one loop and one limit."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Generator
from dataclasses import dataclass, replace

from workyard.catalog.dialect import Record
from workyard.catalog.discovery import name_matcher
from workyard.client.session.connection import Connection
from workyard.factory.runner import FactoryLoop, set_on_signal
from workyard.model.errors import SayOnce, WorkyardError
from workyard.workqueue.factories.announce import announce
from workyard.workqueue.factories.config import Config, ConfigFile
from workyard.workqueue.factories.records import at_address, in_catalogs, own_names, tasks_waiting
from workyard.workqueue.factories.sources import Native, Recorded
from workyard.workqueue.factories.target import Target

_LOOK_S = 0.5
_RECORDS_S = 10.0
_STALE_S = 300.0
_CYCLE_S = 30.0
_SHORTEST_CYCLE_S = 2.0


@dataclass
class _Member:
    source: Native | Recorded
    runner: FactoryLoop
    steps: Generator[float, None, None]
    due_at: float = 0.0
    pending: int = 0
    running: int = 0
    told: int = 0
    """How many of the jobs that it submitted were counted in an earlier cycle."""


class Fleet:
    def __init__(self, file: ConfigFile, parent_death: bool) -> None:
        self._file = file
        self._config = file.current()
        self._parent = os.getppid() if parent_death else None
        self._members: dict[tuple[str, bool], _Member] = {}
        self._records: dict[str, Record] = {}
        self._records_at = self._heard_at = self._above_at = -math.inf
        self._above = 0
        self._address_is_ours = False
        self._say_once = SayOnce()
        self._stopping = threading.Event()

    def run(self) -> None:
        set_on_signal(self._stopping)
        seen, printed = time.monotonic(), -math.inf
        try:
            while self._parent in (None, os.getppid()) and not self._stopping.is_set():
                self._config, now = self._file.current(), time.monotonic()
                seen = now if self._muster(now) else seen
                if now - seen > self._config.exit_after_s:
                    return
                has_news = any(each.runner.pool.submitted > each.told for each in self._members.values())
                if now - printed >= (_SHORTEST_CYCLE_S if has_news else _CYCLE_S):
                    printed = now
                    self._tell_cycle()
                self._stopping.wait(_LOOK_S)
        finally:
            for member in self._members.values():
                member.steps.close()

    def _muster(self, now: float) -> bool:
        """Start, step and stop factories, and say whether there is a manager. Raises what ended one."""
        own = self._own_managers(now)
        present = {(name, True) for name in own} | {
            (name, False) for name in self._records if name not in own
        }
        self._look_above({name for name, _ in present}, now)
        matches = name_matcher(self._config.target.pattern or ".*", regex=True)
        self._members |= {key: self._start(*key) for key in present - self._members.keys()}
        for key, member in list(self._members.items()):
            if not matches(key[0]) or (now >= member.due_at and not self._step(member)):
                self._members.pop(key).steps.close()
        return bool(present)

    def _own_managers(self, now: float) -> set[str]:
        """Their names. The records of other managers are read on the way, when they are due."""
        target = self._config.target
        if not self._address_is_ours and now - self._records_at >= _RECORDS_S:
            self._records_at = now
            self._records = self._read_records(target, now)
        if target.address:
            return {target.label} if self._address_is_ours else set()
        return own_names(target.pattern)

    def _look_above(self, foremen: set[str], now: float) -> None:
        """A foreman fetches tasks only as it gains workers, so its own queue understates its need."""
        above = self._config.above
        if not (above and foremen):
            self._above = 0
        elif now - self._above_at >= _RECORDS_S:
            self._above_at = now
            try:
                tls = "--ssl" in self._config.settings.worker_options
                self._above = math.ceil(tasks_waiting(above, foremen, tls) / len(foremen))
            except WorkyardError as error:
                self._above = 0
                self._say_once(str(error))

    def _read_records(self, target: Target, now: float) -> dict[str, Record]:
        try:
            records = self._at_address(target) if target.address else in_catalogs(target)
        except WorkyardError as error:
            self._say_once(str(error))
            if now - self._heard_at > _STALE_S:
                return {}
            return self._records  # a stock manager is silent for as long as its program is busy
        self._heard_at = now
        if records and target.password is None and "--insecure" not in self._config.settings.worker_options:
            self._say_once(
                f"{min(records)} is not your Workyard manager: give --password FILE or -E --insecure"
            )
            return {}
        return records

    def _at_address(self, target: Target) -> dict[str, Record]:
        if not self._records:
            with contextlib.suppress(WorkyardError), Connection(target.label, timeout_s=3):
                self._address_is_ours = True
                return {}
        return at_address(target, "--ssl" in self._config.settings.worker_options)

    def _start(self, name: str, own: bool) -> _Member:
        def config() -> Config:
            return self._config

        source = Native(name, config) if own else Recorded(name, config, lambda: self._records.get(name))
        runner = FactoryLoop(self._config.settings, source)
        # Its idle workers can serve the next manager of that name, as a pipeline's steps expect.
        runner.exit_after_s, runner.stopping = self._config.settings.idle_s, self._stopping
        return _Member(source, runner, runner.steps())

    def _step(self, member: _Member) -> bool:
        """Within what the others leave of the limits. Says whether it goes on."""
        others = sum(each.pending + each.running for each in self._members.values() if each is not member)
        settings = self._config.settings
        most, least = max(0, (settings.max_workers or 0) - others), max(0, settings.min_workers - others)
        member.runner.settings = replace(settings, max_workers=most, min_workers=least)
        member.source.above = self._above
        if (pause_s := next(member.steps, None)) is None:
            return False
        if isinstance(member.source, Recorded):
            member.source.pool = member.runner.pool
        report = member.runner.pool.report()
        member.pending, member.running = report.pending, report.running
        member.due_at = time.monotonic() + pause_s
        return True

    def _tell_cycle(self) -> None:
        pending = sum(member.pending for member in self._members.values())
        jobs = pending + sum(member.running for member in self._members.values())
        print(
            f"{time.strftime('%Y/%m/%d %H:%M:%S')}: |submitted: {jobs} |waiting connection: {pending}",
            flush=True,
        )
        names = sorted(name for name, _ in self._members)
        workers = {"submitted": jobs, "to_connect": pending, "needed": 0, "requested": 0}
        for member in self._members.values():
            before, member.told = member.told, member.runner.pool.submitted
            workers["needed"] += member.runner.pool.needed
            workers["requested"] += member.told - before
        for complaint in announce(self._config, names, workers):
            self._say_once(complaint)
