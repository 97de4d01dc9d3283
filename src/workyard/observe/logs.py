"""A task's output: from its worker while it runs, and from the journal once it has ended."""

import time
from collections.abc import Iterator, Sequence

from workyard.model.errors import say
from workyard.model.result import Detail
from workyard.observe.explain import no_such_task
from workyard.observe.runs import Run
from workyard.observe.story import printed, stories
from workyard.protocol.requests import ReadOutput

_POLL_S = 0.3


def output_of(run: Run, task_id: int, streams: Sequence[str], follow: bool) -> Iterator[tuple[str, bytes]]:
    """Pieces of output, each with the name of its stream."""
    offsets = dict.fromkeys(streams, 0)
    attempt, was_live = None, False
    while found := run.tasks(ids=[task_id]):
        task, was_live = found[0], True
        if task.attempt != attempt and any(offsets.values()):
            say("the task is being run again, so its output starts over")
            offsets = dict.fromkeys(streams, 0)
        attempt, before = task.attempt, sum(offsets.values())
        for stream in streams:
            if data := run.ask_if_live(ReadOutput(task_id, stream, offsets[stream]), bytes | None):
                offsets[stream] += len(data)
                yield stream, data
        if sum(offsets.values()) == before:
            if not follow:
                if not before:
                    say(f"no output yet: the task is {task.state}")
                return
            time.sleep(_POLL_S)
    story = stories(run.directory, {task_id}).get(task_id) if run.directory else None
    if not story or not run.directory:
        if not was_live:
            raise no_such_task(run, task_id)
        return
    results = [it.result for it in story.attempts if it.result]
    if not results:
        say("there is no output: no attempt of the task ended")
        return
    for stream in streams:
        data = getattr(results[-1].detail or Detail(), stream)
        offset = offsets[stream] if results[-1].attempt == attempt else 0
        yield from ((stream, chunk) for chunk in printed(run.directory, data, offset))
