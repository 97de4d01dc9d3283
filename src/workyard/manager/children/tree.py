"""Each unfinished task's children, over all of its attempts. It does no I/O, so the simulator drives it too.

    Node --children, by key--> Node --> ...      what a rerun can reuse; dropped when the task succeeds
      '--Conversation                            the present attempt's steps, and the results that it is owed

For example, a root's worker is lost when child A has finished, and B has finished one child of its own. The
scheduler stops B. The root runs again, and submits A, which is answered at once, and B. That is a new task at
the same node, so its first child is answered at once too.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from blake3 import blake3
from msgspec.structs import replace

from workyard.manager.children import specs
from workyard.model.children import KEY_BYTES, MOST_DEPTH, Call, Cancel, News, Outcomes
from workyard.model.data import Blob
from workyard.model.errors import Refused
from workyard.model.result import Detail, Outcome, Result, failure
from workyard.model.steering import CancelTasks
from workyard.model.task import Extra, Parent, Spec, Task, child_id
from workyard.scheduler import Scheduler, events
from workyard.wire.task_requests import Exchange

_MOST_NEWS = 1000
"""In one answer, which keeps it below the limit on a message."""
_MOST_REPORTED_BYTES = 64 << 20
"""Reports that a parent has not taken, each counted as 4 KB at the least."""
_STARTED_BEFORE = "an earlier attempt of its parent started it and was cut short, and retry_on_loss is off"


class Node:
    __slots__ = ("children", "key", "name", "owed_to", "result", "root", "task_id")

    def __init__(self, key: bytes, name: bytes, root: "Root") -> None:
        self.key, self.root = key, root
        self.name = name
        """The same in every run of the program. See `Extra.lineage`."""
        self.task_id = 0
        self.result: Result | None = None
        self.owed_to: Conversation | None = None
        self.children: dict[bytes, Node] = {}

    def child(self, key: bytes) -> "Node":
        if (node := self.children.get(key)) is None:
            name = self.name and blake3(self.name + key).digest(KEY_BYTES)
            node = self.children[key] = Node(key, name, self.root)
        return node


@dataclass(slots=True)
class Root:
    id: int
    spec: Spec


@dataclass(slots=True, eq=False)
class Conversation:
    parent_id: int
    token: int
    steps_taken: int = 0
    unfinished: int = 0
    seen: int = 0
    sent: int = 0
    unseen: list[News] = field(default_factory=list)
    reported_bytes: int = 0
    waiting: list[Callable[[Outcomes], None]] = field(default_factory=list)


class Keeper(Protocol):
    """What the tree needs of the journal and the disk."""

    def name_of(self, root_id: int) -> bytes:
        """Empty if there is no journal."""

    def record(self, spec: Spec, tasks: list[Task]) -> None: ...
    def stored(self, parent_id: int, blob: Blob) -> Blob: ...
    def place_of(self, task_id: int, position: int) -> bytes: ...
    def release(self, parent_id: int, name: bytes) -> None: ...

    def drop(self, node: Node) -> None:
        """Nothing will ask for its result again."""

    def ended(self, task_id: int) -> None: ...

    def hand_on(self, earlier_id: int, task_id: int, spec: Spec) -> float:
        """Give a child the checkpoint of the task that it repeats. Says when it may start."""


class Tree:
    def __init__(
        self, scheduler: Scheduler, tell: Callable[[events.Event], object], keeper: Keeper, first_number: int
    ) -> None:
        self.nodes: dict[int, Node] = {}
        """Of unfinished children, and of the unfinished roots that have submitted any."""
        self._scheduler, self._tell, self._keeper = scheduler, tell, keeper
        self._conversations: dict[int, Conversation] = {}
        self._numbers = itertools.count(first_number)
        self._specs = specs.ChildSpecs(first_number)

    def node_of(self, task_id: int) -> Node:
        """For a task that is running. Raises Refused if it may have no children."""
        found = self._scheduler.find(task_id)
        assert found
        if not found[0].function:
            raise Refused("only a function may submit tasks")
        if found[0].depth >= MOST_DEPTH:
            raise Refused(f"tasks may be nested only {MOST_DEPTH:,} deep")
        if (node := self.nodes.get(task_id)) is None:
            node = self.nodes[task_id] = Node(b"", self._keeper.name_of(task_id), Root(task_id, found[0]))
            node.task_id = task_id
        return node

    def exchange(self, parent_id: int, request: Exchange, answer: Callable[[Outcomes], None]) -> None:
        """`answer` is called once. If the parent waits, that is when it has news."""
        node = self.node_of(parent_id)
        if not (conversation := self._conversation(parent_id, request)):
            answer(Outcomes(is_forgotten=True))
            return
        if steps := request.steps[conversation.steps_taken - request.first :]:
            calls = [step for step in steps if isinstance(step, Call)]
            self._submit(node, conversation, calls)
            conversation.steps_taken += len(steps)
            for step in steps if len(calls) < len(steps) else ():
                if isinstance(step, Cancel) and step.key in node.children:
                    self._tell(CancelTasks([node.children[step.key].task_id]))
                elif not isinstance(step, Call | Cancel):
                    self._keeper.release(parent_id, step.name)
        if request.seen is None:
            answer(Outcomes())
            return
        taken = max(0, request.seen - conversation.seen)
        if conversation.reported_bytes:
            conversation.reported_bytes -= sum(_size_of(it.report) for it in conversation.unseen[:taken])
        del conversation.unseen[:taken]
        conversation.seen = max(conversation.seen, request.seen)
        conversation.waiting.append(answer)
        if conversation.unseen or not conversation.unfinished:
            self._answer(conversation)
        else:
            self._tell(events.ParentWaits(parent_id))

    def report(self, task_id: int, pieces: list[bytes]) -> bool:
        """False if the task is no child."""
        node = self.nodes.get(task_id)
        if not (node and (conversation := node.owed_to)):
            return False
        if conversation.reported_bytes + _size_of(pieces) <= _MOST_REPORTED_BYTES:
            conversation.reported_bytes += _size_of(pieces)
            conversation.unseen.append(News(node.key, None, pieces))
            self._answer(conversation)
        return True

    def carry_out(self, finished: list[Result], ended: list[int]) -> list[Result]:
        """`ended` is `Actions.families_ended`. Gives the results that are not children's."""
        for parent_id in ended:
            if parent_id in self._conversations and not self._scheduler.has_family(parent_id):
                self._end(self._conversations.pop(parent_id))
        rest, informed = [], dict[Conversation, None]()
        for result in finished:
            node = self.nodes.pop(result.id, None)
            if node is None or not node.key:
                rest.append(result)
            if node is not None and (conversation := self._settle(node, result)):
                informed[conversation] = None
        for conversation in informed:
            self._answer(conversation)
        return rest

    def _conversation(self, parent_id: int, request: Exchange) -> Conversation | None:
        known = self._conversations.get(parent_id)
        if known and known.token == request.token and self._scheduler.has_family(parent_id):
            return known if request.first <= known.steps_taken and (request.seen or 0) <= known.sent else None
        if request.first or request.seen:
            return None
        if known:
            self._end(known)
        self._tell(events.FamilyStarted(parent_id))
        conversation = self._conversations[parent_id] = Conversation(parent_id, request.token)
        return conversation

    def _submit(self, parent: Node, conversation: Conversation, calls: list[Call]) -> None:
        found = self._scheduler.find(conversation.parent_id)
        assert found
        for call in calls:
            if call.extra or call.after or call.priority:
                specs.check(call)
        chosen = [self._specs.spec_for(parent.root.spec, found[0], call) for call in calls]
        batch: list[Task] = []
        for at, (call, spec) in enumerate(zip(calls, chosen, strict=True)):
            if batch and (call.after or spec is not chosen[at - 1]):
                self._enqueue(conversation, chosen[at - 1], batch)
                batch = []
            node = parent.child(call.key)
            if result := self._earlier_result(node, spec):
                conversation.unseen.append(News(call.key, result))
                continue
            if node.result:
                self._keeper.drop(node)
            earlier_id, task_id = node.task_id, child_id(conversation.parent_id, next(self._numbers))
            node.task_id = task_id
            node.result, node.owed_to, self.nodes[task_id] = None, conversation, node
            conversation.unfinished += 1
            priority = found[1].priority if call.priority is None else call.priority
            extra = self._extra(parent, node, call)
            if earlier_id and spec.checkpoint:
                extra = replace(extra or Extra(), not_before=self._keeper.hand_on(earlier_id, task_id, spec))
            batch.append(Task(task_id, spec.id, call.body, 0, priority, extra))
        if batch:
            self._enqueue(conversation, chosen[-1], batch)

    def _earlier_result(self, node: Node, spec: Spec) -> Result | None:
        if not node.task_id:
            return None
        result = node.result = node.result or self._scheduler.unreported_result(node.task_id)
        if result and not result.outcome:
            self._tell(events.Reused(spec.category))
            return replace(result, detail=replace(result.detail or Detail(), reused=True))
        if spec.retry_on_loss:
            return None
        found = self._scheduler.find(node.task_id)
        if result and result.outcome is not Outcome.CANCELLED:
            return result
        was_sent = result.attempt if result else found and found[1].attempt
        return failure(node.task_id, 0, Outcome.LOST, _STARTED_BEFORE) if was_sent else None

    def _extra(self, parent: Node, node: Node, call: Call) -> Extra | None:
        if not (given := call.extra):
            return Extra(lineage=parent.name + node.name) if node.name else None
        extra = specs.extra_for(
            given,
            lambda blob: self._keeper.stored(parent.task_id, blob),
            lambda position: self._keeper.place_of(node.task_id, position),
        )
        extra.lineage = parent.name + node.name
        for key, link in zip(call.after, given.parents, strict=True):
            sibling = parent.children.get(key) if key != call.key else None
            sibling_id, result = (sibling.task_id, sibling.result) if sibling else (0, None)
            if result is None and self._scheduler.find(sibling_id) is None:
                unknown = failure(sibling_id, 0, Outcome.LOST, "the manager does not know it")
                result = self._scheduler.unreported_result(sibling_id) or unknown
            extra.parents.append(Parent(sibling_id, link.uses_value, result, link.stream))
        return extra

    def _enqueue(self, conversation: Conversation, spec: Spec, tasks: list[Task]) -> None:
        self._keeper.record(spec, tasks)
        self._tell(events.ChildrenSubmitted(conversation.parent_id, spec, tasks))

    def _settle(self, node: Node, result: Result) -> Conversation | None:
        """Gives the conversation that has news."""
        self._keeper.ended(result.id)
        if node.task_id != result.id:
            return None  # Its parent has submitted it again meanwhile.
        if node.children and not (node.key and result.outcome):
            for below in _below(node):
                self._keeper.drop(below)
            node.children = {}
        node.result, conversation, node.owed_to = result, node.owed_to, None
        if conversation is None or self._conversations.get(conversation.parent_id) is not conversation:
            return None
        conversation.unfinished -= 1
        conversation.unseen.append(News(node.key, result))
        return conversation

    def _answer(self, conversation: Conversation) -> None:
        if conversation.waiting:
            news = conversation.unseen[:_MOST_NEWS]
            conversation.sent = conversation.seen + len(news)
            waiting, conversation.waiting = conversation.waiting, []
            for answer in waiting:
                answer(Outcomes(bool(conversation.unfinished), news=news))

    def _end(self, conversation: Conversation) -> None:
        while conversation.waiting:
            conversation.waiting.pop()(Outcomes(is_forgotten=True))


def _size_of(report: list[bytes]) -> int:
    return max(4096, sum(map(len, report))) if report else 0


def _below(node: Node) -> Iterator[Node]:
    pending = list(node.children.values())
    while pending:
        yield (node := pending.pop())
        pending += node.children.values()
