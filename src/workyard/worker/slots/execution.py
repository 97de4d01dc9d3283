"""Keep the slots fed from the backlog, and follow each order to its end, however it ends.

An *order* is a run of tasks for one slot, about 20 ms of work. Most end before anyone looks. At each tick,
the progress file of any other is read. If the third of ten tasks turns out slow, the first two are delivered,
the last seven return to the backlog, and the third is watched for its limits. If the slot dies, only the task
that it was running is blamed.

A task that has to stop is *interrupted*: it is signalled, and killed only once its grace is over. Either way
its slot dies (see `worker.task.grace`), and its result is made from what the slot left.
"""

import asyncio
import contextlib
import math
import os
import signal
import socket
import time
from collections.abc import Awaitable, Callable, Container
from dataclasses import dataclass

from workyard.model.errors import WorkyardError
from workyard.model.reports import cut_short, describe, detail_of, usage_of
from workyard.model.result import Outcome, Result, failure
from workyard.model.task import CUT_OFF_GRACE_S, Spec, Task, grace_of
from workyard.model.units import show_duration
from workyard.system import threads
from workyard.system.process_limit import too_many
from workyard.worker import background
from workyard.worker.attempts.backlog import WorkerBacklog
from workyard.worker.attempts.checkup import Checkup
from workyard.worker.attempts.groups import AttemptGroup
from workyard.worker.cache.cache import Cache
from workyard.worker.machine import disk, process_tree
from workyard.worker.machine.detect import Capacity
from workyard.worker.slots.crash_result import crash_reason, salvage
from workyard.worker.slots.monitor import UsageMonitor
from workyard.worker.slots.pool import SlotPool
from workyard.worker.slots.slot import KillReason, ObservedUsage, Slot
from workyard.worker.slots.throttle import Throttle
from workyard.worker.task import checkpoint, progress_file
from workyard.worker.task.fork_messages import Died
from workyard.worker.task.sandbox import resting_path

_TICK_S = 0.025
"""How often a busy slot's progress file is read, and so how long a slow task can hold up its neighbours."""
_ANNOUNCE_S = 0.1
_LENDER_GAP_S = 0.001
"""Between looks at slots that wait for children, of which a deep tree has a thousand."""
_BROADCAST_S = 0.05
"""How long a batch system may take to signal every process of a job, which then need no signal from here."""
CANCELLED = KillReason(Outcome.CANCELLED, "the task was cancelled")
EVICTED = KillReason(Outcome.EVICTED, "the worker was told to stop, or reached its wall time")


@dataclass(slots=True)
class Ending:
    """An attempt whose slot has died, while its result is put together."""

    group: AttemptGroup
    task: Task
    result: Result
    reason: KillReason
    saves_checkpoint: bool
    """It has one, and stopped within its grace."""
    overruled_by: KillReason | None = None


class Execution:
    """`deliver` gets results, with their slot's directory and order. `announce` gets started tasks."""

    def __init__(
        self,
        capacity: Capacity,
        cache: Cache,
        checkup: Checkup,
        fork_server: socket.socket,
        backlog: WorkerBacklog,
        deliver: Callable[[list[Result], bytes, AttemptGroup | None], None],
        announce: Callable[[dict[int, float]], None],
    ) -> None:
        self.pool = SlotPool(capacity, cache.workspace, fork_server, self._on_idle, self._on_died)
        self.era = 0
        self.leased_until = self._lapses_at = math.inf
        self.deadline = self.graces_end = math.inf
        """When the wall time stops the tasks, and when those that state a grace must have had it."""
        self.on_out_of_time: Callable[[], None] = lambda: None
        """Called before a task is interrupted ahead of the deadline."""
        self.send_checkpoint: Callable[[bytes, AttemptGroup, Task], Awaitable[None]]
        self.ending: dict[int, Ending] = {}
        self._cache, self._backlog, self._deliver, self._announce = cache, backlog, deliver, announce
        self._checkup = checkup
        self._throttle = Throttle(self.dispatch, checkup.give_up)
        self._monitor = UsageMonitor(capacity, cache.workspace, self.pool, self._kill_task)
        self._loop = asyncio.get_running_loop()
        self._ticker: asyncio.TimerHandle | None = None
        self._credited_at = self._lenders_due = 0.0

    def dispatch(self) -> None:
        backlog, pool = self._backlog, self.pool
        while backlog.ready and pool.fits(first := backlog.ready[0]):
            now = time.monotonic()
            if (
                now >= self.leased_until
                and (first.known_spec.sees_origin or first.known_spec.spec.holds_pool_resource)
            ) or self._cache.is_full_of_results:
                break
            if pool.running >= self._throttle.most_tasks or self._checkup.trouble:
                break
            group = backlog.take(pool.concurrency(first.allocation) if len(first.tasks) > 1 else 1)
            spec = group.known_spec.spec
            if now + (0.0 if spec.checkpoint else spec.expected_s) > self._deadline_for(spec):
                self._refuse(group, Outcome.RETURNED, "it would not end within the worker's wall time")
            elif group.hold and group.hold.is_broken:
                self._refuse(group, Outcome.RETURNED, "")
            else:
                self._start(group)
        while stranded := backlog.take_stranded():
            self._refuse(stranded, Outcome.RETURNED, "")
        if pool.busy and not self._ticker:
            self._ticker = self._loop.call_later(_TICK_S, self._tick)

    def lend(self, slot: Slot, wait: object) -> None:
        """Its task waits for children, so the rest of its order must not wait for it."""
        self._backlog.put_back(slot.stop())
        self._collect(slot)
        if slot.group and slot.group.hold:
            self._cache.make_lasting(slot.group.hold)
        self.pool.lend(slot, wait)
        self.dispatch()

    def take_back(self, ids: Container[int]) -> None:
        """Move to the backlog the unstarted tasks of each order that has one of these."""
        for slot in list(self.pool.busy.values()):
            if any(task.id in ids for task in slot.unfinished):
                self._backlog.put_back(slot.stop())
                self._collect(slot)

    def kill(self, ids: Container[int]) -> list[Result]:
        """End these, after `take_back`. Returns bare results, which say for how long each had run."""
        killed = [Result(task, one.task.attempt) for task, one in self.ending.items() if task in ids]
        for result in killed:
            del self.ending[result.id]
        for slot in self.pool.busy.values():
            for task in slot.unfinished:
                if task.id in ids and task.id not in slot.unwanted:
                    slot.unwanted.add(task.id)
                    killed.append(Result(task.id, task.attempt, _run_s(slot)))
                    self.pool.end(slot)
                    self._free_name(slot, task)
        return killed

    def interrupt(self, ids: Container[int], reason: KillReason) -> None:
        """Give these their grace, after `take_back`. Each then ends with a result for that reason."""
        for ending in self.ending.values():
            if ending.task.id in ids and detail_of(ending.result).unconfirmed:
                ending.overruled_by = reason
        for slot in self.pool.busy.values():
            if any(task.id in ids for task in slot.unfinished):
                self._interrupt(slot, reason)

    async def until_ended(self, ids: Container[int]) -> None:
        while any(task.id in ids for task in self.tasks()):
            await asyncio.sleep(_TICK_S / 5)

    def is_in_grace(self) -> bool:
        return any(slot.grace and not slot.is_ending for slot in self.pool.busy.values())

    def lease(self, until: float) -> None:
        self._credit_suspension()
        now = time.monotonic()
        self._lapses_at = until if until > now else min(self._lapses_at, now)
        self.leased_until = until
        self.pool.lease(until)
        for slot in list(self.pool.busy.values()) if until <= now else ():
            if slot.group and slot.group.known_spec.spec.hosts:
                reason = "its first worker lost touch with the manager, which no longer holds the others"
                self._kill_task(slot, KillReason(Outcome.EVICTED, reason))

    def renew_slots(self, trouble: str) -> None:
        """Any slot may have lost files, so none is given another order."""
        self._checkup.doubt((slot.directory for slot in self.pool.busy.values()), trouble)
        self.pool.end_idle()

    def tasks(self) -> list[Task]:
        slots = self.pool.busy.values()
        running = [task for slot in slots for task in slot.unfinished if task.id not in slot.unwanted]
        return running + [ending.task for ending in self.ending.values()]

    def close(self) -> None:
        if self._ticker:
            self._ticker.cancel()
        self._backlog.ready.clear()
        self.pool.busy.clear()
        self.pool.close()

    def _start(self, group: AttemptGroup) -> None:
        if group.known_spec.spec.first_slot:
            taken = {slot.group.slot_index for slot in self.pool.busy.values() if slot.group}
            group.slot_index = min(set(range(len(taken) + 1)) - taken)
        try:
            slot = self.pool.start(group, self.era, self._deadline_for(group.known_spec.spec))
        except OSError as error:
            self._refuse(group, Outcome.STAGING, f"the worker cannot start a process: {describe(error)}")
            return
        if group.known_spec.spec.modules and not slot.modules:
            slot.modules = self._cache.share(group.known_spec.spec.modules.digest)

    def _deadline_for(self, spec: Spec) -> float:
        return min(self.deadline, self.graces_end - spec.grace_s) if spec.grace_s else self.deadline

    def _refuse(self, group: AttemptGroup, outcome: Outcome, reason: str) -> None:
        self._deliver([failure(task.id, task.attempt, outcome, reason) for task in group.tasks], b"", None)

    def _free_name(self, slot: Slot, task: Task) -> None:
        """The task's next attempt may want its numbered sandbox before this slot is cleaned up."""
        if slot.group and slot.group.known_spec.spec.numbered_sandbox:
            with contextlib.suppress(OSError):
                os.rename(self._cache.workspace.numbered_sandbox(task.id), resting_path(slot.directory))

    def _take_results(self, slot: Slot) -> list[Result]:
        results = slot.take_results()
        if results and slot.watch:
            _add_peaks(results[0], slot.watch)
        if results and slot.grace and (reason := slot.kill_reason):
            results[-1] = cut_short(results[-1], reason.outcome, reason.summary)  # It was just then ending.
        if results and slot.watch:
            slot.watch = slot.kill_reason = None
        if slot.key is None and any(map(_could_not_start, results)):
            self._slow_down()
        elif results:
            self._throttle.refusals = 0
        # A function that is killed takes its slot with it.
        if slot.key is None and slot.group and not slot.group.known_spec.spec.exit_is_result:
            for result in results:
                self._monitor.blame_memory(result)
        if [result for result in results if result.detail and result.detail.outcome]:
            self._announce_started()
        return [result for result in results if result.id not in slot.unwanted] if slot.unwanted else results

    def _announce_started(self) -> None:
        """Sent before a failure, so that the manager knows which attempts had begun by then."""
        started = [
            task.id
            for slot in self.pool.busy.values()
            if not (slot.watch and slot.watch.announced)
            for task in slot.unfinished[: progress_file.progress(slot.progress_fd).started - slot.seen.ended]
        ]
        if started:
            self._announce(dict.fromkeys(started, 0.0))

    def _collect(self, slot: Slot) -> None:
        if results := self._take_results(slot):
            self._deliver(results, slot.directory, slot.group)

    def _on_idle(self, slot: Slot) -> None:
        results, group, ended = self._take_results(slot), slot.group, slot.seen.ended
        assert group
        if ended:
            # A first task pays for the fork and the imports, so only its own time says anything.
            each_s = (time.monotonic() - slot.given_at) / ended
            each_s = min(each_s, 2 * results[-1].run_s + 1e-5) if ended == 1 and results else each_s
            group.known_spec.mean_s = max(each_s, (each_s + (group.known_spec.mean_s or 0)) / 2)
        if ended < len(group.tasks):
            self._backlog.put_back(group.part(group.tasks[ended:]))
        self.pool.release(slot)
        if self._checkup.doubts(slot.directory) or self.pool.running >= self._throttle.most_tasks:
            self.pool.retire(slot)
        if results:
            self._deliver(results, slot.directory, group)
        self.dispatch()

    def _cannot_nest(self, group: AttemptGroup) -> bool:
        """Whether it is a child that was refused again, with nothing else running that could end."""
        is_alone = bool(self.pool.lending) and self.pool.running == 1
        return is_alone and bool(group.known_spec.spec.depth and self._throttle.refusals)

    def _slow_down(self) -> None:
        """A task could not start, for the limit on processes."""
        self._throttle.on_refused(self.pool.running)
        self.pool.end_idle()

    def _tick(self) -> None:
        now = time.monotonic()
        self._credit_suspension()
        self._ticker = None
        lasting: dict[int, float] = {}
        slots = list(self.pool.busy.values())
        if lending := self.pool.lending:
            if now < self._lenders_due:
                slots = [slot for slot in slots if slot not in lending]
            else:
                self._lenders_due = now + len(lending) * _LENDER_GAP_S
        for slot in slots:
            if now - slot.given_at >= _TICK_S and not slot.is_ending:
                self._follow(slot, lasting)
        if lasting:
            self._announce(lasting)
        self._monitor.look(now)
        self.dispatch()

    def _credit_suspension(self) -> None:
        """Time spent suspended does not count against a time limit."""
        now = time.monotonic()
        if (lapsed_s := now - max(self._credited_at, self.leased_until)) > 0:
            for slot in self.pool.busy.values():
                if slot.in_origin and slot.watch:
                    slot.watch.suspended_s += lapsed_s
        self._credited_at = now

    def _follow(self, slot: Slot, lasting: dict[int, float]) -> None:
        self._collect(slot)
        if not (task := slot.current) or not slot.group:
            return
        if watch := slot.watch:
            if slot.group.known_spec.spec.initializer and not (watch.lasting or slot.orders_done):
                lasting[task.id] = 0.0  # Its run time starts after the initializer, which may take minutes.
            watch.lasting = True
        else:
            watch = slot.watch = ObservedUsage(task)
        run_s, known_spec = _run_s(slot), slot.group.known_spec
        if watch.lasting or run_s > _TICK_S:
            known_spec.mean_s = max(known_spec.mean_s or 0, _TICK_S)
            self._backlog.put_back(slot.stop())
        if run_s >= _ANNOUNCE_S and not watch.announced:
            watch.announced = True
            lasting[task.id] = run_s
        if known_spec.spec.holds_pool_resource and time.monotonic() > self._lapses_at + CUT_OFF_GRACE_S:
            reason = "its worker lost touch with the manager, and it held one of the run's resources"
            self._kill_task(slot, KillReason(Outcome.EVICTED, reason))
        elif slot.grace:
            pass
        elif (limit_s := known_spec.spec.timeout_s) is not None and run_s > limit_s:
            if self._is_still_running(slot):
                reason = f"ran past its time limit of {show_duration(limit_s)}"
                self._interrupt(slot, KillReason(Outcome.TIMEOUT, reason))
        elif known_spec.spec.grace_s and time.monotonic() > self._deadline_for(known_spec.spec):
            self.on_out_of_time()
            if slot.watch is watch and self._is_still_running(slot):
                self._interrupt(slot, EVICTED)
        elif progress_file.read(slot.progress_fd, progress_file.INTERRUPTED) and self._is_still_running(slot):
            self._interrupt(slot, None)

    def _is_still_running(self, slot: Slot) -> bool:
        """Whether the watched task has yet to end. No later task starts in its slot."""
        watch = slot.watch
        self._backlog.put_back(slot.stop())
        self._collect(slot)
        return slot.watch is watch and not slot.is_ending

    def _kill_task(self, slot: Slot, kill_reason: KillReason) -> None:
        """End the watched task, unless it has just ended by itself."""
        if self._is_still_running(slot):
            slot.kill_reason = slot.kill_reason or kill_reason
            self.pool.end(slot)

    def _interrupt(self, slot: Slot, reason: KillReason | None) -> None:
        """With no reason, another process has signalled the slot. The first reason stands."""
        assert slot.group
        slot.kill_reason = slot.kill_reason or reason
        if slot.grace:
            return
        progress_file.write(slot.progress_fd, progress_file.INTERRUPTED, True)
        has_begun = progress_file.began_at(slot.progress_fd) <= time.monotonic()
        grace_s = grace_of(slot.group.known_spec.spec) * has_begun
        delay_s = _BROADCAST_S if reason is EVICTED else 0.0
        slot.grace = self._loop.call_later(delay_s + grace_s, self.pool.end, slot)
        if grace_s:
            background.start(self._terminate(slot, slot.group.known_spec.spec, delay_s))
        else:
            self.pool.end(slot)

    async def _terminate(self, slot: Slot, spec: Spec, delay_s: float) -> None:
        await asyncio.sleep(delay_s)
        # A function's process watches its own writes.
        if spec.checkpoint and not spec.function and slot.pid:
            watch = checkpoint.WriteWatch(slot.directory, grace_of(spec))
            while watch.should_wait(process_tree.family(slot.pid)):
                await asyncio.sleep(checkpoint.LOOK_S)
            if watch.is_writing and slot.group:
                progress_file.write(slot.progress_fd, progress_file.WAS_WRITING, True)
        self.pool.terminate(slot)

    def _on_died(self, slot: Slot, death: Died) -> None:
        ending = None
        if group := slot.group:
            rest = slot.stop()
            self._collect(slot)
            if (task := slot.current) and task.id not in slot.unwanted:
                ending = self.ending[task.id] = _ending_of(slot, group, task, death)
            elif death.over_process_limit and rest and self._cannot_nest(rest):
                self._refuse(rest, Outcome.STAGING, f"its waiting parents leave it no process: {too_many()}")
                rest = None
            elif death.over_process_limit:
                self._slow_down()
            elif rest and not slot.orders_done and not slot.seen.started and not slot.unwanted:
                reason = (
                    death.error or "the worker cannot start a process for it; the worker's log may say why"
                )
                self._refuse(rest, Outcome.STAGING, reason)
                rest = None
            self._backlog.put_back(rest)
            self.pool.release(slot)
            self.dispatch()
        background.start(self._clean_up(slot, ending))

    async def _clean_up(self, slot: Slot, ending: Ending | None) -> None:
        directory = slot.directory
        if slot.printing:
            await slot.printing.finish()
        if ending:
            task, result, spec = ending.task, ending.result, ending.group.known_spec.spec
            await threads.shared.finish(
                salvage, self._cache.workspace, directory, spec, task, result, ending.reason
            )
            self._monitor.blame_memory(result)
            if reason := ending.overruled_by:
                result = cut_short(result, reason.outcome, reason.summary)
            if ending.saves_checkpoint and self.ending.get(task.id) is ending:
                try:
                    await self.send_checkpoint(directory, ending.group, task)
                except WorkyardError as error:
                    _say_unsaved(result, error.args[0])
            if self.ending.get(task.id) is ending:
                del self.ending[task.id]
                self._deliver([result], directory, ending.group)
        self._checkup.forget(directory)
        await threads.shared.run(disk.remove, directory)


def _ending_of(slot: Slot, group: AttemptGroup, task: Task, death: Died) -> Ending:
    was_interrupted = bool(progress_file.read(slot.progress_fd, progress_file.INTERRUPTED))
    in_grace = death.exit_code >= 0 or death.exit_code == -signal.SIGTERM
    if was_interrupted and not slot.kill_reason:
        death = Died(death.number, -signal.SIGTERM)
    result = Result(task.id, task.attempt, _run_s(slot))
    detail_of(result).exit_code = death.exit_code
    if slot.watch:
        _add_peaks(result, slot.watch)
    detail_of(result).unconfirmed = not slot.kill_reason
    reason = slot.kill_reason or crash_reason(death, group.known_spec.spec)
    return Ending(
        group, task, result, reason, group.known_spec.spec.checkpoint and was_interrupted and in_grace
    )


def _say_unsaved(result: Result, why: str) -> None:
    detail_of(result).message += f"\nIts last checkpoint was not kept: {why}"


def _run_s(slot: Slot) -> float:
    suspended_s = slot.watch.suspended_s if slot.watch else 0.0
    return max(0.0, time.monotonic() - progress_file.began_at(slot.progress_fd) - suspended_s)


def _add_peaks(result: Result, watch: ObservedUsage) -> None:
    """A slot sees only the largest single process, and only the files that were there at the end."""
    if watch.lasting:
        usage, peak = usage_of(result), watch.peak
        usage.cpu_s = max(usage.cpu_s, peak.cpu_s)
        usage.memory_mb = max(usage.memory_mb, peak.memory_mb)
        usage.disk_mb = max(usage.disk_mb, peak.disk_mb)


def _could_not_start(result: Result) -> bool:
    """A follower that is handed back comes with no message."""
    detail = result.detail
    return bool(
        detail and detail.outcome is Outcome.RETURNED and detail.message and not detail.inputs_to_copy
    )
