"""Work Queue's category settings and tuning knobs, as the scheduler's policies."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from workyard.client.session.session import Session
from workyard.model.errors import BadInput, say
from workyard.model.policy import CategoryPolicy, Policy, Sizing
from workyard.model.resources import ALL, POSITIONAL, Request
from workyard.model.steering import SetCategory, SetPolicy
from workyard.workqueue.api.logs import Logs
from workyard.workqueue.api.process import no_effect
from workyard.workqueue.api.summary import amounts_of, as_json

MODES: tuple[Sizing, ...] = ("fixed", "max", "min-waste", "max-throughput", "min-waste", "min-waste")
# What a category in a bucketing mode starts with, as on stock.
_FIRST_BUCKET = Request(1, 1000, 1000)
LIVENESS = "a worker that is silent for 30 s is lost"
_POLICY_KNOBS = {
    "category-steady-n-tasks": ("steady_tasks", lambda value: max(1, int(value))),
    "proportional-resources": ("proportional", bool),
    "force-proportional-resources": ("proportional", bool),
    "proportional-whole-tasks": ("whole_shares", bool),
    "force-proportional-resources-whole-tasks": ("whole_shares", bool),
    "wait-for-workers": ("wait_for_workers", lambda value: max(0, int(value))),
    "fast-abort-multiplier": ("fast_abort", lambda value: float(value) if value >= 1 else 0.0),
}
_IDLE_KNOBS = {
    knob: instead
    for instead, knobs in {
        "short tasks are always sent ahead": "resource-submit-multiplier asynchrony-multiplier",
        "work goes on between waits": "attempt-schedule-depth wait-retrieve-many",
        "allocations do not depend on the length of the queue": "ramp-down-heuristic",
        LIVENESS: "keepalive-interval keepalive-timeout short-timeout long-timeout",
        "a slow transfer holds up no other": "min-transfer-timeout foreman-transfer-timeout "
        "default-transfer-rate transfer-outlier-factor",
    }.items()
    for knob in knobs.split()
}


def request_of(amounts: Mapping[str, Any] | None) -> Request:
    given = [(amounts or {}).get(name, -1) for name in POSITIONAL]
    if not all(isinstance(amount, int | float) for amount in given):
        raise TypeError(f"each resource must be a number, not {amounts!r}")
    return Request(*(math.ceil(amount) if amount >= 0 else None for amount in given))


def _unlearned(policy: CategoryPolicy) -> CategoryPolicy:
    """Without monitoring no task outgrows a first guess, so it stands for good."""
    if policy.sizing == "fixed":
        return policy
    first, most = policy.first_guess.amounts, policy.most.amounts
    sizes = {name: min(first.get(name, ALL), most.get(name, ALL)) for name in {*first, *most}}
    return replace(policy, sizing="fixed", most=Request.of(sizes))


class Policies:
    def __init__(self, logs: Logs, continue_on_failures: bool) -> None:
        self.run = Policy(on_failures="continue" if continue_on_failures else "halt")
        self.hunger = {"hungry-minimum": 10.0, "hungry-minimum-factor": 2.0}
        self._logs = logs
        self._categories: dict[str, CategoryPolicy] = {}
        self.bucketing: set[str] = set()
        self._learning = False

    def tune(self, session: Session, name: str, value: float) -> int:
        if name in _POLICY_KNOBS:
            field, convert = _POLICY_KNOBS[name]
            self.run = replace(self.run, **{field: convert(value)})  # type: ignore[no-untyped-call]
            session.set(SetPolicy(self.run))
        elif name in self.hunger:
            self.hunger[name] = max(1.0, value)
        elif name in _IDLE_KNOBS:
            no_effect(f"tune({name!r})", _IDLE_KNOBS[name])
        else:
            say(f"there is no tuning parameter called {name!r}")
            return -1
        return 0

    def change(self, session: Session, category: str, **changes: Any) -> None:
        policy = replace(self._categories.get(category) or CategoryPolicy(sizing="fixed"), **changes)
        self._categories[category] = policy
        if category in self.bucketing:
            policy = replace(policy, first_guess=policy.first_guess.filled(policy.most).filled(_FIRST_BUCKET))
        session.set(SetCategory(category, policy if self._learning else _unlearned(policy)), category)
        if "sizing" in changes:
            mode = policy.sizing.upper().replace("-", "_")
            for word, sizes in (
                ("MAX", policy.most),
                ("MIN", policy.least),
                (f"FIRST {mode}", policy.first_guess),
            ):
                self._logs.note(f"CATEGORY {'_'.join(category.split())} {word} {as_json(amounts_of(sizes))}")

    def start_learning(self, session: Session) -> None:
        """As on stock, the modes that learn a size wait for monitoring."""
        self._learning = True
        for category in list(self._categories):
            self.change(session, category)

    def preload(self, session: Session, path: str, most: Mapping[str, Any] | None) -> None:
        """Take each category's largest peaks in a summaries file for its first guess."""
        peaks: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for summary in _summaries(path):
            seen = peaks[str(summary.get("category") or "default")]
            for name in POSITIONAL[:3]:
                if isinstance(amount := summary.get(name), list) and isinstance(amount[0], int | float):
                    seen[name] = max(seen.get(name, 1), amount[0])
        for category, seen in peaks.items():
            self.change(session, category, first_guess=request_of(seen), most=request_of(most))


def _summaries(path: str) -> Iterator[dict[str, Any]]:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text, at = file.read(), 0
    while (at := text.find("{", at)) >= 0:
        try:
            summary, at = json.JSONDecoder().raw_decode(text, at)
        except ValueError as error:
            raise BadInput(f"{path} is not a file of resource summaries: {error}") from None
        yield summary
