"""A session that carries on from a journal: answer what is done, claim what is running, queue the rest.

Each batch of submissions is first *judged* on a thread, which finds the earlier task that each one repeats
(see `matching.py`). It is then *placed* on the loop, against a run state that hears every new record:

    the earlier task succeeded, and its files are unchanged    its result is the answer
    it is unfinished, and nothing about it has changed         it goes on, and stands in for the new one
    anything else                                              it is cancelled, and the new one is queued

Time, threads, the journal and the files all come through the parts that it is given, so the simulator can
drive it.
"""

from array import array
from asyncio import TimerHandle
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from workyard.blobs.digests import DigestCache
from workyard.journal.run_state import RunState
from workyard.journal.task_table import TaskEntry
from workyard.manager.files.tracking.tracker import Tracker
from workyard.manager.inputs import checkpoints
from workyard.manager.outputs.assemble import stamps_of
from workyard.manager.peers.session import ClientSession
from workyard.manager.peers.sessions import Sessions
from workyard.manager.resume.matching import Matcher, ResumeVerdict, why_not_whole
from workyard.manager.resume.preview import ResumePreview
from workyard.manager.resume.unclaimed import UnclaimedAttempts
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.model.data import Stamp
from workyard.model.records import Finished, Reused, Started, Submitted
from workyard.model.resources import Allocation
from workyard.model.result import Detail, Outcome, Result, failure
from workyard.model.settings import ManagerSettings
from workyard.model.steering import CancelTasks
from workyard.model.task import SESSION_SHIFT, Spec, Task
from workyard.model.units import count
from workyard.scheduler import Scheduler, events
from workyard.wire.messages import Resumed
from workyard.wire.requests import PreviewResume

_QUIET_S = 0.5
_PAGE = 1000
_NAMES_SHOWN = 5
_ANOTHERS = "also submitted by a client that is still connected"
_STARTED_BEFORE = (
    "an earlier run started it and was cut short, and retry_on_loss is off. Turn that on to start it again."
)
_NOT_TO_RUN = {
    "still running": "had been started and will be taken over",
    "refused": "had been started and must not start twice",
}


class _Gathered(Struct):
    """Decisions not yet passed on, so that the journal and the client get them in batches."""

    answered: list[Result] = []
    earlier: dict[int, int] = {}
    fresh: list[tuple[Spec, list[Task]]] = []
    replaces: dict[int, int] = {}
    reused: dict[str, int] = {}
    """How many of each category."""


def _any_adopts(run: tuple[Spec, list[Task]]) -> bool:
    return any(task.extra and task.extra.adopt for task in run[1])


@dataclass(eq=False)
class Resumption:
    _loop: MainLoop
    _scheduler: Scheduler
    _log: RunLog
    _sessions: Sessions
    _unclaimed: UnclaimedAttempts
    _contents: DigestCache
    _tracker: Tracker
    _settings: ManagerSettings
    _session: ClientSession
    _run_state: RunState
    _reuse: bool
    """Whether other sessions' tasks count. The session's own always do."""

    def __post_init__(self) -> None:
        self._log.listeners.append(self._run_state.update)
        self._matcher: Matcher | None = None
        self._preview: ResumePreview | None = None
        self._adopted: dict[int, tuple[list[Stamp], list[Stamp]]] = {}
        self._starting_over: dict[int, str] = {}
        """By new task, why it cannot use the checkpoint of the one that it repeats."""
        self._gathered = _Gathered()
        self._counts: Counter[str] = Counter()
        self._evidence: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """For each reason to run again, the first few files at fault."""
        self._said: Counter[str] = Counter()
        self._summary: TimerHandle | None = None
        self._finished: array[int] | None = None

    async def load(self) -> None:
        run_state, own = self._run_state, self._session.number
        self._session.aliases.update(run_state.reused.items(own))
        if self._reuse:
            self._matcher = await self._loop.on_thread(self._new_matcher)

    def _new_matcher(self) -> Matcher:
        place, own = (self._settings.directory or b"").decode(errors="replace"), self._session.number
        return Matcher(self._run_state, self._contents, self._tracker, own, place, self._log.directory.store)

    async def preview(self, query: PreviewResume) -> dict[int, list[int]]:
        if not self._reuse:
            return {}
        self._preview = self._preview or ResumePreview(await self._loop.on_thread(self._new_matcher))
        return await self._loop.on_thread(self._preview.answer, query)

    def close(self) -> None:
        self.say_summary()
        self._log.listeners.remove(self._run_state.update)

    def earlier_results(self, offset: int) -> list[tuple[Spec, Task, Result]]:
        run_state = self._run_state
        if self._finished is None:
            others = (
                entry
                for entry in run_state.in_order()
                if entry.task.id >> SESSION_SHIFT != self._session.number and not entry.spec.depth
            )
            self._finished = array(
                "q",
                (
                    entry.task.id
                    for entry in others
                    if entry.result and entry.result.outcome is Outcome.SUCCESS
                ),
            )
        entries = map(run_state.entries.get, self._finished[offset : offset + _PAGE])
        return [(entry.spec, entry.task, entry.result) for entry in entries if entry and entry.result]

    async def submit(self, runs: list[tuple[Spec, list[Task]]]) -> None:
        self._preview = None
        if not (self._run_state.entries or self._settings.dry_run or any(map(_any_adopts, runs))):
            self._session.enqueue(runs)
            return
        work = [(spec, task) for spec, tasks in runs for task in tasks]
        verdicts = await self._loop.on_thread(self._judge_all, work)
        if adopted := [(spec, task) for spec, task in work if task.id in self._adopted]:
            self._journal_adoptions(adopted)
        left = deque(zip(work, verdicts, strict=True))
        while left:
            # A task that has just finished is in the run state as unfinished until its turn.
            await self._loop.after_turn(lambda: self._place_some(left))
        if self._reuse and any(verdict.entry is None for verdict in verdicts):
            self._unclaimed.drop_unsandboxed()
        self._unclaimed.expire_later()
        if not self._said:
            if self._summary:
                self._summary.cancel()
            self._summary = self._loop.after(_QUIET_S, self.say_summary)

    def _place_some(self, left: deque[tuple[tuple[Spec, Task], ResumeVerdict]]) -> None:
        while left and self._place(*left[0][0], left[0][1]):
            left.popleft()
        self._pass_on()

    def _place(self, spec: Spec, task: Task, verdict: ResumeVerdict) -> bool:
        """False if it must be tried again after a turn."""
        entry, reason, evidence = verdict
        dry_run, gathered = self._settings.dry_run, self._gathered
        if task.id in self._adopted:
            gathered.answered.append(self._reused(spec, Result(task.id, detail=_ADOPTED)))
            return True
        known = task.id in self._run_state.entries or task.id in self._run_state.reused
        if entry and not known and self._is_anothers(entry):
            # That client claimed it while this batch was being judged.
            self._session.aliases.discard(task.id)
            entry, reason = None, _ANOTHERS
        if entry and not (spec.retry_on_loss or known or dry_run) and self._was_cut_short(entry, reason):
            return self._refuse_second_start(task, entry)
        if entry and self._run_state.checkpoints and not (known or dry_run):
            self._hand_on_checkpoint(entry, task, is_rerun=bool(reason))
        if entry and not reason:
            if entry.result and (known or entry.result.outcome is Outcome.SUCCESS):
                gathered.answered.append(entry.result if known else self._reused(spec, entry.result))
                gathered.earlier[task.id] = entry.task.id
                return True
            if not dry_run:
                self._pass_on()  # Its parents may be among them.
                self._carry_on(spec, task, entry, known)
                return True
        reason = reason or "unfinished"
        self._counts[reason] += 1
        if evidence and len(names := self._evidence[reason]) <= _NAMES_SHOWN:
            names[evidence] = None
        if dry_run:
            why = f"{reason}: {evidence}" if evidence else reason
            gathered.answered.append(failure(task.id, 0, Outcome.CANCELLED, why))
            return True
        if not gathered.fresh or gathered.fresh[-1][0] is not spec:
            gathered.fresh.append((spec, []))
        gathered.fresh[-1][1].append(task)
        if entry:
            gathered.replaces[task.id] = entry.first
            self._supersede(entry)
        return True

    def _hand_on_checkpoint(self, entry: TaskEntry, task: Task, *, is_rerun: bool) -> None:
        earlier, now = entry.task.id, self._loop.now()
        why_not = self._starting_over.pop(task.id, "")
        if not (saved := self._run_state.checkpoints.get(earlier)):
            return
        if why_not:
            checkpoints.drop(self._log, now, earlier, why_not)
        elif is_rerun:
            self._log.record(replace(saved, at=now, id=task.id, taken_from=earlier))

    def _is_anothers(self, entry: TaskEntry) -> bool:
        return not entry.result and self._sessions.awaiting(entry.task.id) is not None

    def _is_running(self, entry: TaskEntry, *, same_program: bool) -> bool:
        earlier = entry.task.id
        live = self._scheduler.find(earlier) is not None
        return live or self._unclaimed.can_claim(earlier, same_program=same_program)

    def _was_cut_short(self, entry: TaskEntry, reason: str) -> bool:
        """Whether an attempt was started that neither ended by itself nor can be taken over."""
        if not entry.worker:
            return False
        if entry.result:
            return entry.result.outcome in (Outcome.CANCELLED, Outcome.LOST, Outcome.EVICTED)
        return bool(reason) or not self._is_running(entry, same_program=False)

    def _refuse_second_start(self, task: Task, entry: TaskEntry) -> bool:
        is_live = not entry.result and self._scheduler.find(entry.task.id) is not None
        self._supersede(entry)
        if is_live:
            return False  # It ends as cancelled in the next turn, which would overwrite the result below.
        result = failure(entry.task.id, entry.attempt, Outcome.LOST, _STARTED_BEFORE)
        self._log.record(Finished(self._loop.now(), [result]))
        self._session.aliases[task.id] = entry.task.id
        self._gathered.answered.append(result)
        self._gathered.earlier[task.id] = entry.task.id
        self._counts["refused"] += 1
        return True

    def _pass_on(self) -> None:
        gathered = self._gathered
        if gathered.answered or gathered.fresh:
            self._gathered = _Gathered()
            for category, number in gathered.reused.items():
                self._loop.tell(events.Reused(category, number))
            self._session.answer(gathered.answered, gathered.earlier)
            self._session.enqueue(gathered.fresh, gathered.replaces)

    def _judge_all(self, work: list[tuple[Spec, Task]]) -> list[ResumeVerdict]:
        if self._matcher:
            self._matcher.begin_batch()
        return [self._judge(spec, task) for spec, task in work]

    def _judge(self, spec: Spec, task: Task) -> ResumeVerdict:
        aliases = self._session.aliases
        if own := self._run_state.entries.get(aliases.get(task.id, task.id)):
            # A temporary result is not kept here, and its client knows that.
            if own.result and not own.spec.temporary:
                return ResumeVerdict(own, *why_not_whole(self._log.directory.store, own.result))
            return ResumeVerdict(own)
        if self._matcher is None:
            return ResumeVerdict(None, "new")
        verdict = self._matcher.match(spec, task, aliases)
        if verdict.entry and self._is_anothers(verdict.entry):
            return ResumeVerdict(None, _ANOTHERS)
        if verdict.entry and (saved := self._run_state.checkpoints.get(verdict.entry.task.id)):
            self._starting_over[task.id] = self._matcher.why_start_over(
                verdict.entry, saved.inputs, spec, task
            )
        if verdict.entry and not verdict.reason:
            # Noted at once, since a dependant later in this batch must find it.
            aliases[task.id] = verdict.entry.task.id
        elif verdict.entry is None and task.extra and task.extra.adopt:
            self._try_adopting(spec, task)
        return verdict

    def _try_adopting(self, spec: Spec, task: Task) -> None:
        extra, contents = task.extra, self._contents
        assert extra
        entries = self._run_state.entries
        if all(
            p.id in self._adopted or ((entry := entries.get(p.id)) and entry.result) for p in extra.parents
        ):
            files = stamps_of(extra, contents)
            if all(stamp.mark for stamp in files):
                paths = [given.path for given in extra.inputs or () if given.path]
                tracker = self._tracker
                inputs = [*map(contents.stamp_or_absent, paths), *tracker.begin(spec, task)]
                self._adopted[task.id] = inputs, files + tracker.end(spec, task, succeeded=True)

    def _journal_adoptions(self, work: list[tuple[Spec, Task]]) -> None:
        now = self._loop.now()
        ids = [task.id for _, task in work]
        inputs, files = ({key: self._adopted[key][side] for key in ids} for side in (0, 1))
        self._adopted.update(dict.fromkeys(ids, ([], [])))
        specs = {spec.id: spec for spec, _ in work}
        self._log.record(Submitted(now, list(specs.values()), [task for _, task in work]))
        self._log.record(Started(now, "", Allocation(), ids, [0] * len(ids), inputs))
        self._log.record(Finished(now, [Result(key, detail=_ADOPTED) for key in ids], files))

    def _reused(self, spec: Spec, result: Result) -> Result:
        self._counts["reused"] += 1
        reused = self._gathered.reused
        reused[spec.category] = reused.get(spec.category, 0) + 1
        return replace(result, detail=replace(result.detail, reused=True) if result.detail else _REUSED)

    def _carry_on(self, spec: Spec, task: Task, entry: TaskEntry, known: bool) -> None:
        """The earlier task is unfinished and nothing about it has changed, so it goes on as this one."""
        earlier = entry.task.id
        running = self._is_running(entry, same_program=known)
        if not known:
            self._counts["still running" if running and entry.worker else "unfinished"] += 1
        if task.id != earlier:
            self._session.standing_in[earlier] = task.id
            self._sessions.claim(earlier, self._session)
            if not known:
                self._log.record(Reused(self._loop.now(), {task.id: earlier}))
        if entry.result:
            self._session.answer([entry.result], {task.id: earlier})
        elif self._scheduler.find(earlier) is None:
            task = replace(task, id=earlier, attempt=entry.attempt)
            self._session.link_parents(task)
            if running:
                self._unclaimed.claim(spec, task)
            else:
                self._unclaimed.drop([earlier])
                self._loop.tell(events.Restored(spec, task))
        self._loop.wake()

    def _supersede(self, entry: TaskEntry) -> None:
        if not entry.result:
            self._unclaimed.drop([entry.task.id])
            self._loop.tell(CancelTasks([entry.task.id], at_once=True))

    def say_summary(self) -> None:
        counts = self._counts
        if not self._reuse or not self._run_state.entries or counts == self._said or self._settings.dry_run:
            return
        self._said = counts.copy()
        parts = [f"resume: reused {counts['reused']:,} of {count(counts.total(), 'task')}"]
        parts += [f"{counts[kind]:,} {text}" for kind, text in _NOT_TO_RUN.items() if counts[kind]]
        others = [
            f"{n:,} {self._with_evidence(why)}"
            for why, n in counts.most_common()
            if why not in ("reused", *_NOT_TO_RUN)
        ]
        if others:
            parts.append(f"to run: {', '.join(others)}")
        self._session.channel.send(Resumed("; ".join(parts) + "."))

    def _with_evidence(self, reason: str) -> str:
        names = list(self._evidence[reason])
        others = " and others" if len(names) > _NAMES_SHOWN else ""
        return f"because {reason} ({', '.join(names[:_NAMES_SHOWN])}{others})" if names else reason


_REUSED = Detail(reused=True)
_ADOPTED = Detail(exit_code=0)
