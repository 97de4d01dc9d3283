"""Submit a workflow's rules and take their results. Order, retries and reuse are the manager's.

Each rule becomes one task, which names the rules that make its inputs as its parents. Its priority is its
height: the longest chain of rules that waits for it. Rules are submitted highest first, so parents go before
their children, and a window bounds how many are out. Rules that are up to date are submitted too, and the
manager answers them from its journal.

For example, `c` needs `b`, which needs `a`. All three are submitted at once. If `a` is reused and `b` fails,
the manager fails `c` unrun, and this file sets aside what `b` wrote.
"""

import os
import queue
import time
from collections.abc import Iterator, Sequence

from workyard.client.launch import LOCAL_WORKER_LEFT
from workyard.client.session.handle import TaskHandle
from workyard.client.session.session import Session
from workyard.client.session.window import Window
from workyard.flow import failed_outputs, makeflow_log
from workyard.flow.deleted import DeletedFiles, absent_outputs
from workyard.flow.graph import Graph
from workyard.flow.launch import open_session
from workyard.flow.makeflow_resume import note_directories, pick_up
from workyard.flow.options import FlowOptions
from workyard.flow.outputs import Outputs
from workyard.flow.renaming import follow_renaming, note_file
from workyard.flow.report import FlowReport
from workyard.flow.storage import Storage
from workyard.flow.tasks import Tasks
from workyard.journal.output_owners import OutputOwners
from workyard.journal.provenance import Provenance
from workyard.model.amounts import warn_of_unused
from workyard.model.records import Finished, Submitted
from workyard.model.resources import Resources, show_amount, show_number
from workyard.model.result import Detail, Outcome, Result
from workyard.model.status import Snapshot
from workyard.model.steering import FailUnfit
from workyard.model.task import Extra, Parent, Spec, Task
from workyard.wire.messages import Progress
from workyard.wire.requests import GetStatus, PreviewResume

# The most rules that the manager holds at once, which bounds its memory and ours.
_WINDOW = 200_000
_SUBMITTED_AT_ONCE = 2000
_FIRST_PREVIEW_ID = 1 << 62
"""Above the id of any task."""
_TICK_S = 0.25
# Waking for each result would take the processor from the rules.
_GATHER_S, _FEW = 0.01, 20
_NOT_RUN = (Outcome.PARENT_FAILED, Outcome.CANCELLED, Outcome.HALTED)
_NOTHING_TO_SAY = Detail()


class FlowDriver:
    def __init__(self, graph: Graph, options: FlowOptions) -> None:
        self._graph, self._options = graph, options
        follow_renaming(graph, options)
        self._made = OutputOwners(options.made_in)
        absent = graph.missing_sources(allowed=not options.check_sources)
        self._tasks = Tasks(graph, outputs := Outputs(graph), options, absent)
        self._storage = None
        if options.storage and not options.dry_run:
            self._storage = Storage(graph, outputs, options.storage, self._made)
        self._makeflow_resume = pick_up(graph, options)
        self._absent = self._may_stay_deleted()
        self._report = FlowReport(graph, options)
        self._handles: list[TaskHandle | None] = [None] * len(graph.rules)
        self._succeeded = bytearray(len(graph.rules))
        self._submitted = self._ended = 0
        # The longest chain starts first. A parent is always higher than its child, so it also comes first.
        self._heights = graph.heights()
        self._order = sorted(graph.needed, key=self._heights.__getitem__, reverse=True)
        self._heard: queue.SimpleQueue[str | Progress] = queue.SimpleQueue()
        self._adopting = set(self._makeflow_resume.finished)
        self._is_log_taken = not self._makeflow_resume.from_stock
        self._began_at = time.time()
        self._session: Session

    def run(self) -> bool:
        """Whether every rule succeeded. An interruption stops the rules and is raised again."""
        options, report = self._options, self._report
        has_local_rules = any(self._tasks.is_local(self._graph.rules[number]) for number in self._order)
        session = None
        if pool := options.pool_resources.amounts:
            asked = {name for rule in self._graph.rules for name, _ in rule.settings.request.named}
            warn_of_unused(pool, asked, 'WORKYARD_RESOURCES="{}=1", or a JSON rule\'s resources')
        if (provenance := failed_outputs.open_provenance(options)).exists():
            provenance.compact(len(self._graph.maker))
        try:
            with open_session(
                options,
                resume=self._makeflow_resume.resume,
                local_feature=self._tasks.local_feature if has_local_rules else "",
                on_notice=self._heard.put,
                on_progress=self._heard.put if options.as_stock else None,
            ) as session:
                self._begin(session)
                for handle in self._results():
                    self._settle(handle)
        finally:
            if session:
                self._tidy()
                report.finish(
                    options.pool.served if options.pool and options.pool.served else options.run_name
                )
        return self._have_all_succeeded()

    def _have_all_succeeded(self) -> bool:
        return self._succeeded.count(True) == len(self._order)

    def explain(self) -> Iterator[tuple[int, str]]:
        """For a dry run: the rules that would run, in the order in which they would start, and why."""
        graph = self._graph
        with open_session(
            self._options,
            resume=self._makeflow_resume.resume,
            local_feature="",
            on_notice=self._heard.put,
            on_progress=None,
        ) as self._session:
            reasons = {
                handle.tag: detail.message
                for handle in self._results()
                if not (detail := _detail(handle)).reused
            }
        for number in filter(reasons.__contains__, self._order):
            reason = reasons[number]
            for name in () if reason.startswith(("command", "environment")) else graph.rules[number].inputs:
                if graph.maker.get(graph.key(name)) in reasons:
                    reason = f"needs {name}, which will be made"
                    break
            yield number, "not run before" if reason.startswith("new") else reason

    def _begin(self, session: Session) -> None:
        self._session, self._report.console.store, options = session, session.store, self._options
        note_directories(self._graph, options, self._makeflow_resume.begun)
        note_file(self._graph, options)
        rules = map(self._graph.rules.__getitem__, self._graph.needed)
        names = [os.fsencode(name) for rule in rules for name in self._tasks.own_outputs(rule)]
        failed_outputs.rescue_unowned(names, self._made, self._makeflow_resume.begun)
        if listed := list(map(os.fsencode, self._tasks.listed())):
            Provenance(options.made_in).note_listed(listed)
        if options.as_stock:
            self._report.open_log(self._makeflow_resume.log, append=self._makeflow_resume.from_stock)
            if options.pool:
                self._report.line(f"listening for workers on port {session.run.port}.")

    def _results(self) -> Iterator[TaskHandle]:
        total, window = len(self._order), Window(self._session, _WINDOW)
        deleted = DeletedFiles(self._graph, self._absent, self._preview)
        while self._ended < total:
            due = self._take_due(min(_SUBMITTED_AT_ONCE, window.size - self._submitted + self._ended))
            for number in due:
                self._submit(number, deleted)
            window.expect(total - self._submitted)
            if self._options.on_submitted and (not due or self._submitted == total):
                self._options.on_submitted(self._session)
                self._options.on_submitted = None
            handles = self._session.results(0 if due else _TICK_S)
            self._ended += len(handles)
            yield from handles
            if self._storage:
                self._free_storage(self._storage, handles)
            self._attend(window)
            if not due and self._submitted - self._ended > _FEW:
                time.sleep(_GATHER_S)

    def _take_due(self, most: int) -> list[int]:
        if self._storage:
            return self._storage.take_ready(most)
        return self._order[self._submitted : self._submitted + most]

    def _free_storage(self, storage: Storage, settled: list[TaskHandle]) -> None:
        for handle in settled:
            storage.ended(handle.tag, succeeded=bool(self._succeeded[handle.tag]))
        for name in storage.collect():
            self._report.collected(name)

    def _describe(self, number: int, deleted: set[str]) -> tuple[Spec, bytes, Extra]:
        rule = self._graph.rules[number]
        try:
            spec = self._tasks.spec(self._session, rule)
            return spec, os.fsencode(rule.command), self._tasks.extra(rule, spec, deleted)
        except UnicodeEncodeError as error:
            message = f"{error.object[:60]!a} cannot be written in this locale ({error.encoding})"
            raise self._graph.workflow.error(number, message) from None

    def _parents(self, number: int) -> Sequence[int]:
        """In an order that does not depend on how the file is written."""
        numbers, rules = self._graph.parents[number], self._graph.rules
        return sorted(numbers, key=lambda parent: min(rules[parent].outputs)) if len(numbers) > 1 else numbers

    def _may_stay_deleted(self) -> set[str]:
        """None in a sub-workflow, whose rule may list any file. For stock, only what `-g` deleted."""
        if not (self._options.directory.exists() and self._makeflow_resume.resume) or self._options.depth:
            return set()
        if not self._options.as_stock:
            return absent_outputs(self._graph)
        log = self._makeflow_resume.log
        return absent_outputs(self._graph) & log.collected if log and log.collected else set()

    def _preview(self, deleted: set[str]) -> dict[int, list[int]]:
        up_to_date = {}
        for start in range(0, len(self._order), _SUBMITTED_AT_ONCE):
            specs, tasks = {}, []
            for number in self._order[start : start + _SUBMITTED_AT_ONCE]:
                spec, body, extra = self._describe(number, deleted)
                specs[spec.id] = spec
                extra.parents = [Parent(_FIRST_PREVIEW_ID + parent) for parent in self._parents(number)]
                tasks.append(Task(_FIRST_PREVIEW_ID + number, spec.id, body, extra=extra))
            answer = self._session.ask(PreviewResume(list(specs.values()), tasks), dict[int, list[int]])
            up_to_date.update({task_id - _FIRST_PREVIEW_ID: ids for task_id, ids in answer.items()})
        return up_to_date

    def _submit(self, number: int, deleted: DeletedFiles) -> None:
        session, priority = self._session, self._heights[number]
        spec, body, extra = self._describe(number, deleted.unneeded)
        extra.adopt = number in self._adopting
        if number in deleted.remakes:
            extra.remakes = deleted.remakes[number]
        parents = [handle for parent in self._parents(number) if (handle := self._handles[parent])]
        if self._storage:
            priority = -priority  # Finishing a chain frees its files.
        self._handles[number] = submitted = session.submit(spec, body, number, priority, extra, parents)
        if self._options.on_records:
            self._options.on_records([Submitted(time.time(), [], [Task(submitted.id, spec.id, body)])])
        self._submitted += 1

    def _settle(self, handle: TaskHandle) -> None:
        number, detail = handle.tag, _detail(handle)
        self._adopting.discard(number)
        if self._options.on_records and handle.result:
            self._options.on_records([Finished(time.time(), [handle.result])])
        if detail.outcome is Outcome.SUCCESS:
            self._succeeded[number] = True
            # Children need only its number, and there may be millions.
            handle.task, handle.result = (
                None,
                Result(handle.id, handle.result.attempt if handle.result else 0),
            )
            self._report.succeeded(number, detail)
        elif detail.outcome not in _NOT_RUN and not self._session.error:
            rule, kept_in = self._graph.rules[number], ""
            names = self._tasks.own_outputs(rule)
            if self._options.keep_failed_outputs:
                kept_in = failed_outputs.set_aside(number, rule, detail, names, self._options)
            else:
                failed_outputs.take_unfinished(names, self._options)
            self._report.failed(number, handle.id, detail, kept_in)
        elif self._session.error:
            raise self._session.error

    def _attend(self, window: Window) -> None:
        self._listen()
        self._report.show_progress()
        if self._options.dry_run:
            return
        if not self._is_log_taken and not self._adopting:
            self._is_log_taken = True
            makeflow_log.mark_taken(self._options.log_path)
        if self._ended < len(self._order) and (snapshot := window.poll()):
            self._report.forecast = snapshot.forecast
            self._fail_what_cannot_fit(snapshot)

    def _listen(self) -> None:
        log = self._report.log
        while not self._heard.empty():
            heard = self._heard.get()
            if isinstance(heard, str):
                self._report.console.say(heard)
            elif log:
                for handle in filter(None, map(self._session.unfinished.get, heard.running)):
                    log.running(handle.tag)

    def _fail_what_cannot_fit(self, snapshot: Snapshot) -> None:
        """A larger worker may yet come for other rules, but never for a local one."""
        feature = self._tasks.local_feature
        for demand in snapshot.demand:
            if demand.least and feature in demand.features and self._session.has_lost_local_worker:
                self._session.ask(
                    FailUnfit(demand.category, demand.least, demand.features, LOCAL_WORKER_LEFT)
                )
            elif demand.unfit and demand.least and (feature in demand.features or not self._options.pool):
                for worker in self._session.ask(GetStatus(), Snapshot).workers:
                    why = _excess(demand.least, worker.offer.resources) or demand.unfit
                    if feature in worker.offer.features:
                        self._session.ask(FailUnfit(demand.category, demand.least, demand.features, why))

    def _tidy(self) -> None:
        """Everything has stopped. Whatever was cut short may have left half an output."""
        graph, handles = self._graph, [] if self._have_all_succeeded() else self._handles
        for handle in handles:
            if (
                handle
                and not self._succeeded[handle.tag]
                and _detail(handle).outcome is Outcome.SUCCESS
                and handle.result
            ):
                self._settle(handle)
        unfinished = (
            name
            for number, handle in enumerate(handles)
            if handle
            and not self._succeeded[number]
            and (_may_have_started_early(handle) or all(self._succeeded[p] for p in graph.parents[number]))
            for name in self._tasks.own_outputs(graph.rules[number])
        )
        if kept_in := failed_outputs.take_unfinished(unfinished, self._options, self._began_at):
            self._report.console.say(f"what the interrupted rules had written is in {kept_in}/")
        self._made.close_run()
        if self._report.log:
            self._report.log.close()
            self._report.log = None
        self._listen()


def _detail(handle: TaskHandle) -> Detail:
    return (handle.result and handle.result.detail) or _NOTHING_TO_SAY


def _may_have_started_early(handle: TaskHandle) -> bool:
    extra = handle.task and handle.task.extra
    return bool(extra and extra.starts_early and (not handle.result or handle.result.attempt))


def _excess(least: Resources, size: Resources) -> str:
    if name := least.shortfall(size):
        offered = show_number(name, size.get(name))
        return f"it needs {show_amount(name, least.get(name))}, and local rules have {offered}"
    return ""
