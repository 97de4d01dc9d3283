"""The states of a task, and the moves between them. Any other move is a bug, and raises.

    READY <--> BLOCKED
    READY <--> WAITING --> SENT_AHEAD --> RUNNING --> RETURNING --> SETTLED

That is the way of a success, which may skip states. Any other attempt goes to ENDED, where it is decided
whether the task runs again, is HELD, or is SETTLED. READY and ENDED last only while one event is handled.

The states are strings, compared with `is`, since an enum costs more in loops over thousands of tasks.
"""

from typing import Final

READY: Final = "ready"  # new, or just taken out of where it waited
BLOCKED: Final = "blocked"  # on a parent, a start time or a retry's delay
WAITING: Final = "waiting"  # in its queue
AWAITED: Final = "awaited"  # started by an earlier manager, on a worker that has yet to return
SENT_AHEAD: Final = "sent ahead"  # on a worker that had no room for it, and has not reported its start
RUNNING: Final = "running"  # sent into free room, or reported to have started
RETURNING: Final = "returning"  # ended, and its result or outputs are on their way
ENDED: Final = "ended"  # its attempt is over, and gave no success
HELD: Final = "held"  # failed on a worker that is in doubt
SETTLED: Final = "settled"  # it has its one result

MOVES: Final[dict[str, set[str]]] = {
    READY: {BLOCKED, WAITING, AWAITED, SENT_AHEAD, RUNNING, SETTLED},
    BLOCKED: {READY},
    WAITING: {READY, SENT_AHEAD, RUNNING},
    AWAITED: {READY},
    SENT_AHEAD: {RUNNING, RETURNING, ENDED, SETTLED},
    RUNNING: {RETURNING, ENDED, SETTLED},
    RETURNING: {ENDED, SETTLED},
    ENDED: {BLOCKED, WAITING, HELD, SETTLED},
    HELD: {ENDED},
    SETTLED: set(),
}


class WrongMove(RuntimeError):
    pass


def check_move(task_id: int, old: str, new: str) -> None:
    """A batch whose tasks all come from one place calls this once."""
    if new not in MOVES[old]:
        raise WrongMove(f"task {task_id} cannot go from {old} to {new}")
