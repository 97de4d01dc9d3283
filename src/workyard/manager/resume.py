"""A session that carries on from a journal: answer what is done, claim what is running, queue the rest."""

import asyncio
from array import array
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from workyard.journal.ledger import Ledger
from workyard.journal.lines import Line
from workyard.manager.delivery import stamps_of
from workyard.manager.matching import Matcher, Verdict, why_not_whole
from workyard.manager.takeover import load
from workyard.model.data import Stamp
from workyard.model.records import Finished, Record, Started, Submitted
from workyard.model.result import Detail, Outcome, Result, failure
from workyard.model.steering import CancelTasks
from workyard.model.task import SESSION_SHIFT, Allocation, Spec, Task
from workyard.model.units import count
from workyard.protocol.messages import Resumed
from workyard.scheduler import events

if TYPE_CHECKING:
    from workyard.manager.core import Manager
    from workyard.manager.session import Session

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


def _any_adopts(run: tuple[Spec, list[Task]]) -> bool:
    return any(task.extra and task.extra.adopt for task in run[1])


class Resumption:
    """`reuse` says whether other sessions' tasks count. The session's own always do."""

    def __init__(self, manager: "Manager", session: "Session", reuse: bool) -> None:
        self._manager = manager
        self._session = session
        self._reuse = reuse
        self._ledger = Ledger()
        self._matcher: Matcher | None = None
        self._adopted: dict[int, tuple[list[Stamp], list[Stamp]]] = {}
        self._gathered = _Gathered()
        self._counts: Counter[str] = Counter()
        self._evidence: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """For each reason to run again, the first few files at fault."""
        self._said: Counter[str] = Counter()
        self._summary: asyncio.TimerHandle | None = None
        self._finished: array[int] | None = None

    async def load(self) -> None:
        manager = self._manager
        ledger, manager.ledger = manager.ledger, None
        if ledger is None and manager.journal:
            ledger = await self._read_live_journal(manager.journal.size)
        self._ledger = ledger = ledger or Ledger()
        manager.listeners.append(ledger.update)
        own = self._session.number
        self._session.aliases.update(ledger.reused.items(own))
        if self._reuse:
            place = (manager.settings.directory or b"").decode(errors="replace")
            self._matcher = await manager.on_thread(
                Matcher, ledger, manager.dispatcher.contents, manager.tracking.tracker, own, place
            )

    async def _read_live_journal(self, size: int) -> Ledger:
        manager = self._manager
        assert manager.journal
        meanwhile: list[Record] = []
        manager.listeners.append(meanwhile.append)
        try:
            await manager.journal.written()
            ledger = await manager.on_thread(load, manager.directory, manager.directory.path, size)
        finally:
            manager.listeners.remove(meanwhile.append)
        return ledger.apply_all(meanwhile)

    def close(self) -> None:
        self.say_summary()
        if self._ledger.update in self._manager.listeners:
            self._manager.listeners.remove(self._ledger.update)

    def earlier_results(self, offset: int) -> list[tuple[Spec, Task, Result]]:
        ledger = self._ledger
        if self._finished is None:
            others = (
                line for line in ledger.in_order() if line.task.id >> SESSION_SHIFT != self._session.number
            )
            self._finished = array(
                "q",
                (line.task.id for line in others if line.result and line.result.outcome is Outcome.SUCCESS),
            )
        lines = map(ledger.lines.get, self._finished[offset : offset + _PAGE])
        return [(line.spec, line.task, line.result) for line in lines if line and line.result]

    async def submit(self, runs: list[tuple[Spec, list[Task]]]) -> None:
        manager = self._manager
        if not (self._ledger.lines or manager.settings.dry_run or any(map(_any_adopts, runs))):
            self._session.enqueue(runs)
            return
        work = [(spec, task) for spec, tasks in runs for task in tasks]
        verdicts = await manager.on_thread(self._judge_all, work)
        # What has finished meanwhile must be in the ledger before it is taken for unfinished.
        manager.turn()
        if adopted := [(spec, task) for spec, task in work if task.id in self._adopted]:
            self._journal_adoptions(adopted)
        for (spec, task), verdict in zip(work, verdicts, strict=True):
            self._place(spec, task, verdict)
        self._pass_on()
        if self._reuse and any(verdict.line is None for verdict in verdicts):
            manager.orphans.drop_unsandboxed()
        manager.orphans.expire_later()
        if not self._said:
            if self._summary:
                self._summary.cancel()
            self._summary = manager.loop.call_later(_QUIET_S, self.say_summary)

    def _place(self, spec: Spec, task: Task, verdict: Verdict) -> None:
        line, reason, evidence = verdict
        dry_run, gathered = self._manager.settings.dry_run, self._gathered
        if task.id in self._adopted:
            gathered.answered.append(self._reused(spec, Result(task.id, detail=_ADOPTED)))
            return
        known = task.id in self._ledger.lines or task.id in self._ledger.reused
        if line and not known and self._is_anothers(line):
            # That client claimed it while this batch was being judged.
            self._session.aliases.discard(task.id)
            line, reason = None, _ANOTHERS
        if line and not (spec.retry_on_loss or known or dry_run) and self._was_cut_short(line, reason):
            self._refuse_second_start(task, line)
            return
        if line and not reason:
            if line.result and (known or line.result.outcome is Outcome.SUCCESS):
                gathered.answered.append(line.result if known else self._reused(spec, line.result))
                gathered.earlier[task.id] = line.task.id
                return
            if not dry_run:
                self._pass_on()  # Its parents may be among them.
                self._carry_on(spec, task, line, known)
                return
        reason = reason or "unfinished"
        self._counts[reason] += 1
        if evidence and len(names := self._evidence[reason]) <= _NAMES_SHOWN:
            names[evidence] = None
        if dry_run:
            why = f"{reason}: {evidence}" if evidence else reason
            gathered.answered.append(failure(task.id, 0, Outcome.CANCELLED, why))
            return
        if not gathered.fresh or gathered.fresh[-1][0] is not spec:
            gathered.fresh.append((spec, []))
        gathered.fresh[-1][1].append(task)
        if line:
            gathered.replaces[task.id] = line.first
            self._supersede(line)

    def _is_anothers(self, line: Line) -> bool:
        return not line.result and self._manager.clients.is_awaited(line.task.id)

    def _is_running(self, line: Line, *, same_program: bool) -> bool:
        manager, earlier = self._manager, line.task.id
        live = manager.scheduler.find(earlier) is not None
        return live or manager.orphans.can_claim(earlier, same_program=same_program)

    def _was_cut_short(self, line: Line, reason: str) -> bool:
        """Whether an attempt was started that neither ended by itself nor can be taken over."""
        if not line.worker:
            return False
        if line.result:
            return line.result.outcome in (Outcome.CANCELLED, Outcome.LOST, Outcome.EVICTED)
        return bool(reason) or not self._is_running(line, same_program=False)

    def _refuse_second_start(self, task: Task, line: Line) -> None:
        self._supersede(line)
        self._manager.turn()  # Its cancellation must not pass for this answer.
        result = failure(line.task.id, line.attempt, Outcome.LOST, _STARTED_BEFORE)
        self._manager.record(Finished(self._manager.now(), [result]))
        self._session.aliases[task.id] = line.task.id
        self._gathered.answered.append(result)
        self._gathered.earlier[task.id] = line.task.id
        self._counts["refused"] += 1

    def _pass_on(self) -> None:
        gathered = self._gathered
        if gathered.answered or gathered.fresh:
            self._gathered = _Gathered()
            self._session.answer(gathered.answered, gathered.earlier)
            self._session.enqueue(gathered.fresh, gathered.replaces)

    def _judge_all(self, work: list[tuple[Spec, Task]]) -> list[Verdict]:
        if self._matcher:
            self._matcher.begin_batch()
        return [self._judge(spec, task) for spec, task in work]

    def _judge(self, spec: Spec, task: Task) -> Verdict:
        aliases = self._session.aliases
        if own := self._ledger.lines.get(aliases.get(task.id, task.id)):
            # A temporary result is not kept here, and its client knows that.
            if own.result and not own.spec.temporary:
                return Verdict(own, *why_not_whole(own.result))
            return Verdict(own)
        if self._matcher is None:
            return Verdict(None, "new")
        verdict = self._matcher.match(spec, task, aliases)
        if verdict.line and self._is_anothers(verdict.line):
            return Verdict(None, _ANOTHERS)
        if verdict.line and not verdict.reason:
            # Noted at once, since a dependant later in this batch must find it.
            aliases[task.id] = verdict.line.task.id
        elif verdict.line is None and task.extra and task.extra.adopt:
            self._try_adopting(spec, task)
        return verdict

    def _try_adopting(self, spec: Spec, task: Task) -> None:
        extra, contents = task.extra, self._manager.dispatcher.contents
        assert extra
        lines = self._ledger.lines
        if all(p.id in self._adopted or ((line := lines.get(p.id)) and line.result) for p in extra.parents):
            files = stamps_of(extra, contents)
            if all(stamp.mark for stamp in files):
                paths = [given.path for given in extra.inputs or () if given.path]
                tracker = self._manager.tracking.tracker
                inputs = [*map(contents.stamp_or_absent, paths), *tracker.begin(spec, task)]
                self._adopted[task.id] = inputs, files + tracker.end(spec, task, succeeded=True)

    def _journal_adoptions(self, work: list[tuple[Spec, Task]]) -> None:
        manager, now = self._manager, self._manager.now()
        ids = [task.id for _, task in work]
        inputs, files = ({key: self._adopted[key][side] for key in ids} for side in (0, 1))
        self._adopted.update(dict.fromkeys(ids, ([], [])))
        specs = {spec.id: spec for spec, _ in work}
        manager.record(Submitted(now, list(specs.values()), [task for _, task in work]))
        manager.record(Started(now, "", Allocation(), ids, [0] * len(ids), inputs))
        manager.record(Finished(now, [Result(key, detail=_ADOPTED) for key in ids], files))

    def _reused(self, spec: Spec, result: Result) -> Result:
        self._counts["reused"] += 1
        self._manager.tell(events.Reused(spec.category))
        return replace(result, detail=replace(result.detail, reused=True) if result.detail else _REUSED)

    def _carry_on(self, spec: Spec, task: Task, line: Line, known: bool) -> None:
        """The earlier task is unfinished and nothing about it has changed, so it goes on as this one."""
        manager, earlier = self._manager, line.task.id
        running = self._is_running(line, same_program=known)
        if not known:
            self._counts["still running" if running and line.worker else "unfinished"] += 1
        self._session.stand_in(task.id, earlier, journal=not known)
        if line.result:
            self._session.answer([line.result], {task.id: earlier})
        elif manager.scheduler.find(earlier) is None:
            task = replace(task, id=earlier, attempt=line.attempt)
            self._session.link_parents(task)
            if running:
                manager.orphans.claim(spec, task)
            else:
                manager.orphans.drop([earlier])
                manager.tell(events.Restored(spec, task))
        manager.wake()

    def _supersede(self, line: Line) -> None:
        if not line.result:
            self._manager.orphans.drop([line.task.id])
            self._manager.tell(CancelTasks([line.task.id]))

    def say_summary(self) -> None:
        counts = self._counts
        if (
            not self._reuse
            or not self._ledger.lines
            or counts == self._said
            or self._manager.settings.dry_run
        ):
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
