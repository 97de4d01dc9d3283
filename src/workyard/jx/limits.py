"""How much a JX text may ask for."""

from typing import NamedTuple

from workyard.jx.errors import LimitExceeded

MAX_NESTING = 64
_CHARACTERS_A_STEP = 8


class Limits(NamedTuple):
    text: int  # characters of source
    steps: int  # of one evaluation: about one for each value computed, or eight characters made
    items: int  # in one array or object
    characters: int  # in one string
    files: bool  # whether fetch() and listdir() may be used


DOCUMENT = Limits(text=1 << 30, steps=200_000_000, items=5_000_000, characters=64 << 20, files=True)
FILTER = Limits(text=32 << 10, steps=10_000, items=10_000, characters=64 << 10, files=False)


class Budget:
    """What is left to one evaluation. Work is paid for before it is done."""

    __slots__ = ("limits", "steps")

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.steps = limits.steps

    def afford(self, steps: int) -> None:
        if steps > self.steps:
            raise LimitExceeded(f"this takes more than the limit of {self.limits.steps:,} steps to evaluate")

    def spend(self, steps: int) -> None:
        if steps > self.steps:
            self.afford(steps)
        self.steps -= steps

    def hold(self, items: int) -> None:
        if items > self.limits.items:
            raise LimitExceeded(f"this makes more than the limit of {self.limits.items:,} items")

    def spend_on_items(self, items: int) -> None:
        self.hold(items)
        self.spend(items)

    def spend_on_text(self, characters: int) -> None:
        if characters > self.limits.characters:
            raise LimitExceeded(f"a string is longer than the limit of {self.limits.characters:,} characters")
        self.spend(characters // _CHARACTERS_A_STEP)
