"""How far a run has come and whether its manager is still there, in the words that every display uses."""

import time
from typing import Literal, NamedTuple

from workyard.model.status import Forecast, Snapshot
from workyard.model.units import count, show_duration, show_time

RunState = Literal["running", "finished", "stopped", "died", "silent", "listed", "overdue", "gone"]
"""docs/watching.md says what each means."""


class Trouble(NamedTuple):
    """Why a run's figures are not those of a live or a finished run."""

    title: str
    evidence: str
    next_step: str


def ending_of(snapshot: Snapshot) -> RunState:
    """Of a run whose manager ended in order."""
    return "finished" if snapshot.is_all_done else "stopped"


def percent_done(snapshot: Snapshot) -> int | None:
    """Rounded down, so that only a whole run is 100%. None while the number of tasks is unknown."""
    return 100 * snapshot.tasks.done // snapshot.total if snapshot.is_total_known and snapshot.total else None


def forecast_words(forecast: Forecast) -> list[str]:
    words = [_show_rate(forecast.per_s)] if forecast.per_s else []
    if forecast.left_s is not None:
        words.append(f"about {show_duration(max(1, float(f'{forecast.left_s:.2g}')))} left")
    return [*words, forecast.obstacle] if forecast.obstacle else words


def _show_rate(per_s: float) -> str:
    unit, scale = ("s", 1) if per_s >= 1 else ("min", 60) if per_s >= 1 / 60 else ("h", 3600)
    amount = per_s * scale
    return f"{amount:,.0f}/{unit}" if amount >= 10 else f"{amount:.2g}/{unit}"


def show_age(snapshot: Snapshot) -> str:
    return f"{show_time(snapshot.at)}, {show_duration(max(0, int(time.time() - snapshot.at)))} ago"


def trouble(snapshot: Snapshot, state: RunState) -> Trouble | None:
    run, tasks = snapshot.run, snapshot.tasks
    as_of = f"These figures are from {show_age(snapshot)}."
    resume = "To run only what is left, start it again (`run` needs --resume, and an Executor resume=True)."
    if not run.directory:
        resume = "Start it again. With a journal, it can be resumed."
    match state:
        case "silent":
            look = f"Look at process {run.pid} on {run.host}: it may be suspended, swapping or cut off."
            return Trouble("The manager does not answer", as_of, look)
        case "overdue":
            look = f"Look on {run.host}: it may have ended, or be frozen or cut off from the catalog."
            return Trouble("The manager has stopped reporting to the catalog", as_of, look)
        case "gone":
            return Trouble("The manager has gone, and did not say how the run ended", as_of, resume)
        case "died":
            look = f"Look on {run.host} for a reboot, or a limit on memory or processor time."
            return Trouble("The manager was killed", as_of, f"{look} {resume}")
        case "stopped" if _ended_by_failures(snapshot):
            title = f"{count(tasks.not_run, 'task')} did not run, because {tasks.own_failures:,} failed"
            ended = f"The run ended at {show_time(run.ended_at or snapshot.at)}, with nothing else to do."
            return Trouble(title, ended, f"Repair what failed. {resume}")
        case "stopped":
            left = count(snapshot.total - tasks.done, "task")
            percent = percent_done(snapshot)
            title = (
                "The run stopped before the end of its input"
                if percent is None
                else f"The run stopped at {percent}%, with {left} not done"
            )
            return Trouble(title, f"It ended at {show_time(run.ended_at or snapshot.at)}.", resume)
    return None


def _ended_by_failures(snapshot: Snapshot) -> bool:
    """Whether all that is not done was given up for other tasks' failures."""
    tasks = snapshot.tasks
    is_rest_given_up = snapshot.is_total_known and tasks.done + tasks.not_run == snapshot.total
    return is_rest_given_up and tasks.own_failures > 0
