"""Say which tasks a resume would reuse, without taking or starting any. This runs on a thread."""

from workyard.journal.ids import IdTable
from workyard.manager.resume.matching import Matcher
from workyard.wire.requests import PreviewResume


class ResumePreview:
    """`matcher` must be its own, since a match is given only once."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher, self._aliases = matcher, IdTable()

    def answer(self, query: PreviewResume) -> dict[int, list[int]]:
        specs, reusable = {spec.id: spec for spec in query.specs}, {}
        self._matcher.begin_batch()
        for task in query.tasks:
            entry, reason, _ = self._matcher.match(specs[task.spec], task, self._aliases)
            if entry and entry.result and not reason:
                earlier = entry.task
                self._aliases[task.id] = earlier.id
                reusable[task.id] = [*(earlier.extra.remakes if earlier.extra else ()), earlier.id]
        return reusable
