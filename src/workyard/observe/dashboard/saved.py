"""One run, as a page that needs no server holds it."""

import contextlib
import time

from msgspec import Struct
from msgspec.structs import replace

from workyard.display import view
from workyard.model.errors import WorkyardError
from workyard.observe.dashboard.details import RunDetails, TimeSpent
from workyard.observe.dashboard.task_view import END_BYTES, OutputPlace, OutputText, TaskView, as_text
from workyard.observe.index.timeline import Window
from workyard.observe.watch import RunSummary


class Saved(Struct):
    """The answers that a saved page has instead of a server. They are about one run."""

    at: float
    picture: RunSummary
    time: TimeSpent
    tasks: dict[str, TaskView] = {}
    """An example of each failure."""
    outputs: dict[str, OutputText] = {}
    """The start and the end of what those printed, by id, attempt, stream and offset."""


def save(picture: RunSummary, details: RunDetails) -> Saved:
    while details.read_on() < 1:
        pass
    # The time that was left would be untrue whenever the file is read.
    now = details.run.snapshot(workers=False)
    overview = view.overview(replace(now, forecast=replace(now.forecast, left_s=None)), details.run.state)
    picture = replace(picture, overview=overview)
    saved = Saved(time.time(), picture, details.time_spent(Window()))
    for group in picture.failures if details.run.directory else ():
        with contextlib.suppress(WorkyardError, OSError):  # The page says what it lacks.
            _add_task(saved, details, group["example"])
    return saved


def _add_task(saved: Saved, details: RunDetails, task: str) -> None:
    reader = details.task(task)
    saved.tasks[task] = reader.view()
    for number, attempt in enumerate(saved.tasks[task].attempts, 1):
        for stream in attempt.sizes:
            for offset in (0, -END_BYTES):
                piece = reader.output(OutputPlace(task, number, stream, offset))
                saved.outputs[f"{task} {number} {stream} {offset}"] = as_text(piece)
                if not piece.has_more:
                    break
