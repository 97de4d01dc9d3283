"""Work in the background that nobody waits for."""

import asyncio
from collections.abc import Coroutine
from typing import Any

_running: set[asyncio.Task[None]] = set()
"""The loop holds its tasks only weakly."""


def start(work: Coroutine[Any, Any, None]) -> None:
    _running.add(task := asyncio.ensure_future(work))
    task.add_done_callback(_running.discard)
