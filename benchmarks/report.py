"""Figures, ratios and verdicts, as a Markdown table."""

from dataclasses import dataclass, field

from benchmarks.harness import SUBJECT, Row

HEADER = "| Row | Unit | Workyard | Best peer | Ratio | Required | Met | Others |\n" + "|---" * 8 + "|"


@dataclass
class Result:
    row: Row
    figures: dict[str, float] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)

    @property
    def best_peer(self) -> str | None:
        peers = [name for name in self.figures if name in self.row.systems and name != SUBJECT]
        return (min if self.row.lower_is_better else max)(peers, key=self.figures.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        """How many times better than the best peer."""
        if SUBJECT not in self.figures or self.best_peer is None:
            return None
        ours, theirs = self.figures[SUBJECT], self.figures[self.best_peer]
        above, below = (theirs, ours) if self.row.lower_is_better else (ours, theirs)
        return above / below if below else float("inf")

    @property
    def met(self) -> bool | None:
        """None if what was measured cannot tell. A peer that failed to run might have been the best."""
        bound, ours = self.row.required_value, self.figures.get(SUBJECT)
        if bound is not None and ours is not None:
            return ours <= bound if self.row.lower_is_better else ours >= bound
        if self.ratio is None or self.failed:
            return None
        return self.ratio >= self.row.required_ratio

    def line(self) -> str:
        return f"| {' | '.join(self.cells())} |"

    def cells(self) -> list[str]:
        row, best = self.row, self.best_peer
        others = [
            f"{name} {show(value)}" for name, value in self.figures.items() if name not in (SUBJECT, best)
        ]
        return [
            row.title,
            row.unit,
            show(self.figures[SUBJECT]) if SUBJECT in self.figures else "",
            f"{best} {show(self.figures[best])}" if best else "",
            "" if self.ratio is None else f"{show(self.ratio)}x",
            _requirement(row),
            {True: "yes", False: "NO", None: ""}[self.met],
            ", ".join(others + [f"{name} FAILED" for name in self.failed]),
        ]


def _requirement(row: Row) -> str:
    if row.required_value is not None:
        return f"{'at most' if row.lower_is_better else 'at least'} {row.required_value:g}"
    return f"{row.required_ratio:g}x" if len(row.systems) > 1 else ""


def show(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"
