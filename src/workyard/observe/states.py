"""The states by which tasks are listed."""

LIVE_STATES = ("running", "returning", "queued", "held", "waiting", "blocked")
ENDED_STATES = ("succeeded", "failed", "not_run", "cancelled", "unfinished")
