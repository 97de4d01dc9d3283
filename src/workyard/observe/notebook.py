"""A progress display for Jupyter. It is plain HTML, so it needs no widget extension."""

import contextlib
import threading
import time
import weakref
from html import escape
from typing import TYPE_CHECKING

from workyard.model.errors import WorkyardError
from workyard.model.status import Snapshot, after_the_end
from workyard.observe.pace import Pace
from workyard.observe.text import failure_texts, overview_text
from workyard.observe.view import Overview, overview

if TYPE_CHECKING:
    from workyard.client.executor import Executor

_REFRESH_S = 0.5


def progress(yard: "Executor") -> None:
    """Show the executor's progress in this cell, and keep it current until the executor is shut down."""
    display = _Display(yard)
    yard.on_drained(lambda: display.refresh("finished"))
    threading.Thread(target=display.follow, name="workyard-progress", daemon=True).start()


class _Display:
    def __init__(self, yard: "Executor") -> None:
        from IPython.display import display

        # A display must not keep alive an executor that the notebook has dropped.
        self._yard = weakref.ref(yard)
        self._lock = threading.Lock()
        self._shown, self._state = yard.status(), "running"
        self._pace = Pace(self._shown.run.started_at)
        self._handle = display(_bundle(self._shown, self._state, self._pace), raw=True, display_id=True)

    def follow(self) -> None:
        while self._state == "running":
            time.sleep(_REFRESH_S)
            self.refresh("running")

    def refresh(self, state: str) -> None:
        with self._lock:
            if self._state != "running":
                return
            latest = self._latest()
            before = self._shown.tasks, self._shown.pool, self._state
            self._shown, self._state = latest or self._shown, state if latest else "stopped"
            if self._handle and before != (self._shown.tasks, self._shown.pool, self._state):
                self._handle.update(_bundle(self._shown, self._state, self._pace), raw=True)

    def _latest(self) -> Snapshot | None:
        with contextlib.suppress(WorkyardError):
            return yard.status() if (yard := self._yard()) else None
        return None


def _bundle(snapshot: Snapshot, state: str, pace: Pace) -> dict[str, str]:
    view = overview(snapshot if state == "running" else after_the_end(snapshot), state, pace)
    failures = list(failure_texts(snapshot, 3, messages=False))
    return {"text/plain": "\n".join([overview_text(view), *failures]), "text/html": _html(view, failures)}


def _html(view: Overview, failures: list[str]) -> str:
    shares = (("#2e9e6b", view.succeeded), ("#d6453d", view.failed), ("#3b82d6", view.running))
    bar = "".join(
        f'<div style="background:{colour};width:{100 * number / max(1, view.total):.2f}%"></div>'
        for colour, number in shares
    )
    facts = [f"{label}: {text}" for label, text in view.facts if label in ("Unfinished", "Workers", "In use")]
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="max-width:50em">'
        f"<b>{escape(view.name)}</b> ({view.state}): {escape(view.headline)}"
        f'<div style="display:flex;height:.8em;margin:.3em 0;background:#8883">{bar}</div>'
        f"<small>{escape(' · '.join(facts))}</small>"
        + "".join(f'<pre style="color:#d6453d">{escape(text)}</pre>' for text in failures)
        + "</div>"
    )
