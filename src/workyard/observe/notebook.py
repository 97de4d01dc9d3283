"""An executor's progress. In Jupyter it is plain HTML, so it needs no widget extension."""

import contextlib
import sys
import threading
import time
import weakref
from html import escape
from typing import TYPE_CHECKING

from workyard.display.progress import RunState, ending_of
from workyard.display.text import failure_texts, overview_text
from workyard.display.view import Overview, overview
from workyard.model.errors import WorkyardError
from workyard.model.status import Snapshot, after_the_end
from workyard.observe.console import Console

if TYPE_CHECKING:
    from workyard.client.executor.executor import Executor

_REFRESH_S = 0.5


def progress(yard: "Executor") -> None:
    """Show the executor's progress in this cell or on stderr, until the executor is shut down."""
    display = _Display(yard)
    yard.on_drained(lambda: display.refresh(is_over=True))
    threading.Thread(target=display.follow, name="workyard-progress", daemon=True).start()


class _Display:
    def __init__(self, yard: "Executor") -> None:
        # A display must not keep alive an executor that the notebook has dropped.
        self._yard = weakref.ref(yard)
        self._lock = threading.Lock()
        self._shown = yard.status()
        self._state: RunState = "running"
        in_ipython = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
        self._place = _Cell() if in_ipython else _Terminal()
        self._place.show(self._shown, self._state)

    def follow(self) -> None:
        while self._state == "running":
            time.sleep(_REFRESH_S)
            self.refresh(is_over=False)

    def refresh(self, is_over: bool) -> None:
        with self._lock:
            if self._state != "running":
                return
            latest = self._latest()
            self._shown = latest or self._shown
            self._state = "gone" if not latest else ending_of(latest) if is_over else "running"
            self._place.show(self._shown, self._state)

    def _latest(self) -> Snapshot | None:
        with contextlib.suppress(WorkyardError):
            return yard.status() if (yard := self._yard()) else None
        return None


class _Cell:
    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self._handle = DisplayHandle()
        self._drawn: object = None

    def show(self, snapshot: Snapshot, state: RunState) -> None:
        if self._drawn != (now := (snapshot.tasks, snapshot.pool, snapshot.forecast.left_s is None, state)):
            draw = self._handle.update if self._drawn else self._handle.display
            self._drawn = now
            draw(_bundle(snapshot, state), raw=True)


class _Terminal:
    def __init__(self) -> None:
        self._console = Console()

    def show(self, snapshot: Snapshot, state: RunState) -> None:
        view = _overview(snapshot, state)
        if state == "running":
            self._console.progress(view.headline, None if view.percent is None else view.percent / 100)
        else:
            self._console.say(view.headline)


def _overview(snapshot: Snapshot, state: RunState) -> Overview:
    return overview(snapshot if state == "running" else after_the_end(snapshot), state)


def _bundle(snapshot: Snapshot, state: RunState) -> dict[str, str]:
    view = _overview(snapshot, state)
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
