"""Give each slot its own stream from the random generators that libraries made on import."""

import contextlib
import functools
import gc
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

_CHOSEN_SEED_BITS = 64
"""NumPy draws a seed of 128 bits when it is given none."""


@contextlib.contextmanager
def finding_unseeded() -> Iterator[list[Callable[[], object]]]:
    """Gives a list, which it fills with a way to reseed each generator that the block made with no seed."""
    reseeds: list[Callable[[], object]] = []
    unseeded: dict[random.Random, bool] = {}
    seed = random.Random.seed

    @functools.wraps(seed)
    def noting_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        unseeded[self] = a is None
        seed(self, a, version)

    random.Random.seed = noting_seed  # type: ignore[method-assign]
    try:
        yield reseeds
    finally:
        random.Random.seed = seed  # type: ignore[method-assign]
    # The `random` module reseeds its own generator after every fork.
    reseeds += [functools.partial(seed, generator) for generator, drawn in unseeded.items() if drawn]
    if numpy_random := sys.modules.get("numpy.random"):
        reseeds += [functools.partial(_reseed_bits, bits) for bits in _unseeded_bits(numpy_random)]
        reseeds.append(numpy_random.seed)
    if torch := sys.modules.get("torch"):
        reseeds.append(torch.default_generator.seed)


def _unseeded_bits(numpy_random: Any) -> Iterator[Any]:
    for item in gc.get_objects():
        if issubclass(type(item), numpy_random.BitGenerator):
            entropy = getattr(item._seed_seq, "entropy", None)
            if isinstance(entropy, int) and entropy.bit_length() > _CHOSEN_SEED_BITS:
                yield item


def _reseed_bits(bits: Any) -> None:
    bits.state = type(bits)().state
