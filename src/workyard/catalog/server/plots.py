"""Counts over time, as a picture that needs no script."""

import itertools
from collections.abc import Sequence

from workyard.model.records import Sampled


def plot(title: str, samples: Sequence[Sampled], layers: Sequence[str], ends: tuple[str, str]) -> str:
    """The fields named in `layers` are stacked from the bottom. `ends` label the first time and the last."""
    tops = [list(itertools.accumulate(getattr(sample, name) for name in layers)) for sample in samples]
    most = max(1, *(top[-1] for top in tops))
    first, span_s = samples[0].at, max(1, samples[-1].at - samples[0].at)

    def area(layer: int) -> str:
        points = " ".join(
            f"{100 * (sample.at - first) / span_s:.2f},{100 - 100 * top[layer] / most:.1f}"
            for sample, top in zip(samples, tops, strict=True)
        )
        return f'<polygon class="{layers[layer]}" points="0,100 {points} 100,100"/>'

    legend = "".join(f'<span class="{name}">{name}</span>' for name in layers)
    return (
        f"<figure><figcaption><b>{title}, from 0 to {most:,}</b>{legend}</figcaption>"
        f'<svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label="{title} over time">'
        f"{''.join(map(area, reversed(range(len(layers)))))}</svg>"
        f'<div class="ends"><span>{ends[0]}</span><span>{ends[1]}</span></div></figure>'
    )
