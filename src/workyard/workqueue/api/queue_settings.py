"""The methods of a WorkQueue that change a setting."""

import os
from collections.abc import Mapping
from typing import Any

from workyard.auth.password import read_password
from workyard.catalog.client import catalog_hosts
from workyard.model.errors import BadInput, say
from workyard.model.resources import Request
from workyard.model.steering import Block, Drain
from workyard.wire.requests import Expect
from workyard.workqueue.api.core import QueueCore
from workyard.workqueue.api.policies import LIVENESS, MODES, request_of
from workyard.workqueue.api.process import integer, label, no_effect, text
from workyard.workqueue.api.task import PLACEMENT

Amounts = Mapping[str, Any] | None


def _change(engine: QueueCore, category: str, **changes: Any) -> None:
    engine.policies.change(engine.session, label(category or "default", "a category"), **changes)


def _sizes(rmd: Amounts) -> Request:
    if "wall_time" in (rmd or {}):
        no_effect("wall_time in a minimum or a first guess", "only a maximum limits a task's time")
    return request_of(rmd)


def _block(engine: QueueCore, host: str | None, seconds: float | None = None, undo: bool = False) -> None:
    engine.blocks += not undo
    engine.session.set(Block(host, seconds if seconds and seconds > 0 else None, undo), host)


class QueueSettings:
    _work_queue: QueueCore

    def specify_name(self, name: str) -> None:
        self._work_queue.announce(name=label(name or "", "a name"))

    def specify_catalog_server(self, hostname: str | None, port: int) -> None:
        if hostname:
            named = f"{hostname}:{port}" if port > 0 else hostname
            self._work_queue.announce(catalogs=[str(host) for host in catalog_hosts(named)])

    def specify_priority(self, priority: int) -> None:
        self._work_queue.announce(priority=integer(priority, "a priority"))

    def specify_manager_preferred_connection(self, mode: str) -> None:
        if mode not in ("by_ip", "by_hostname", "by_apparent_ip"):
            raise BadInput(f"a preferred connection is by_ip, by_hostname or by_apparent_ip, not {mode!r}")
        self._work_queue.announce(preferred_connection=mode)

    specify_master_preferred_connection = specify_manager_preferred_connection

    def specify_num_tasks_left(self, ntasks: int) -> None:
        self._work_queue.session.set(Expect(max(0, integer(ntasks, "ntasks"))))

    def specify_password(self, password: str) -> None:
        if not text(password, "a password").strip():
            raise BadInput("the password is empty")
        self._work_queue.admit(os.fsencode(password))

    def specify_password_file(self, file: str) -> int:
        try:
            self._work_queue.admit(read_password(os.fspath(file)))
        except BadInput as error:
            say(str(error))
            self._work_queue.admit(None)
            return 0
        return 1

    def specify_log(self, logfile: str) -> int:
        engine = self._work_queue
        if opened := engine.logs.open_stats(logfile):
            engine.logs.row(engine.figures())
        return int(opened)

    def specify_transactions_log(self, logfile: str) -> int:
        return int(self._work_queue.logs.open_transactions(logfile))

    def enable_monitoring(self, dirname: str | None = None, watchdog: bool = True) -> int:
        engine = self._work_queue
        engine.enforce, engine.task_table.monitoring = bool(watchdog), True
        engine.policies.start_learning(engine.session)
        return int(not dirname or engine.logs.open_summaries(dirname))

    def enable_monitoring_full(self, dirname: str | None = None, watchdog: bool = True) -> int:
        no_effect("the time series of enable_monitoring_full", "each task's peaks and totals are measured")
        return QueueSettings.enable_monitoring(self, dirname, watchdog)

    def specify_min_taskid(self, minid: int) -> int:
        with self._work_queue.lock:
            return self._work_queue.task_table.skip_to(min(integer(minid, "minid"), 2**31))

    def tune(self, name: str, value: float) -> int:
        return self._work_queue.policies.tune(self._work_queue.session, name, value)

    def specify_category_mode(self, category: str, mode: int) -> int:
        if not 0 <= integer(mode, "a mode") < len(MODES):
            say(f"{mode} is not an allocation mode")
            return 0
        self._work_queue.policies.bucketing.discard(category)
        if MODES.index(MODES[mode]) != mode:
            self._work_queue.policies.bucketing.add(category)
            no_effect("a bucketing allocation mode", "after the first share, MIN_WASTE is used")
        _change(self._work_queue, category, sizing=MODES[mode])
        return 1

    def specify_category_max_resources(self, category: str, rmd: Amounts) -> None:
        most, wall_time = request_of(rmd), (rmd or {}).get("wall_time", -1)
        _change(self._work_queue, category, most=most, timeout_s=float(wall_time) if wall_time > 0 else None)

    def specify_category_min_resources(self, category: str, rmd: Amounts) -> None:
        _change(self._work_queue, category, least=_sizes(rmd))

    def specify_category_first_allocation_guess(self, category: str, rmd: Amounts) -> None:
        _change(self._work_queue, category, first_guess=_sizes(rmd))

    def specify_max_resources(self, rmd: Amounts) -> None:
        QueueSettings.specify_category_max_resources(self, "default", rmd)

    def specify_min_resources(self, rmd: Amounts) -> None:
        _change(self._work_queue, "default", least=_sizes(rmd))

    def specify_category_max_concurrent(self, category: str, max_concurrent: int) -> None:
        most = integer(max_concurrent, "max_concurrent")
        _change(self._work_queue, category, max_running=most if most >= 0 else None)

    def specify_category_autolabel_resource(self, category: str, resource: str, autolabel: bool) -> int:
        no_effect("specify_category_autolabel_resource", "state a resource on the task to keep it fixed")
        return 0

    def initialize_categories(self, filename: str, rm: Amounts) -> None:
        self._work_queue.policies.preload(self._work_queue.session, filename, rm)

    def activate_fast_abort(self, multiplier: float) -> int:
        self._work_queue.policies.tune(self._work_queue.session, "fast-abort-multiplier", multiplier)
        return int(multiplier == 0)

    def activate_fast_abort_category(self, name: str, multiplier: float) -> int:
        if name == "default":
            return QueueSettings.activate_fast_abort(self, multiplier)
        _change(
            self._work_queue,
            name,
            fast_abort=float(multiplier) if multiplier >= 1 or not multiplier else None,
        )
        return int(multiplier == 0)

    def block_host(self, host: str) -> None:
        _block(self._work_queue, label(host, "a host"))

    def block_host_with_timeout(self, host: str, timeout: int) -> None:
        _block(self._work_queue, label(host, "a host"), float(timeout))

    def unblock_host(self, host: str | None = None) -> None:
        _block(self._work_queue, None if host is None else label(host, "a host"), undo=True)

    blacklist, blacklist_with_timeout, blacklist_clear = block_host, block_host_with_timeout, unblock_host

    def specify_draining_by_hostname(self, hostname: str, drain_mode: bool = True) -> int:
        return int(self._work_queue.session.ask(Drain(label(hostname, "a host"), not drain_mode), int))

    def specify_algorithm(self, algorithm: int) -> None:
        no_effect("specify_algorithm", PLACEMENT)

    def specify_keepalive_interval(self, interval: int) -> None:
        no_effect("specify_keepalive_interval", LIVENESS)

    def specify_keepalive_timeout(self, timeout: int) -> None:
        no_effect("specify_keepalive_timeout", LIVENESS)

    def invalidate_cache_file(self, local_name: str) -> None:
        """Needless, since a changed file is always sent again."""

    def specify_task_order(self, order: int) -> None:
        """Does nothing, as on stock."""

    def specify_manager_mode(self, mode: int) -> None:
        """Does nothing, as on stock."""

    specify_master_mode = specify_manager_mode

    def estimate_capacity(self) -> None:
        """Does nothing, as on stock."""

    def application_info(self) -> Any:
        """For subclasses to override."""
