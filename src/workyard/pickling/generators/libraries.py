"""How to read, restore and seed the generators of `random`, NumPy and PyTorch."""

import functools
import importlib
import operator
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any, Protocol

Reduced = tuple[Any, ...]
_TORCH_WORDS = slice(24, 24 + 624 * 8)
"""Where a CPU generator's state, in the form that checkpoints store, has the Mersenne Twister's words."""


class GeneratorKind(Protocol):
    def blank(self, generator: Any) -> Reduced:
        """A callable and its arguments, which make a generator like this one, in any state."""

    def state(self, generator: Any) -> tuple[Any, Any]:
        """What decides its draws, and whatever else a copy needs."""

    def restore(self, generator: Any, state: tuple[Any, Any]) -> None: ...

    def seed(self, generator: Any, seed: int) -> None: ...


class _Random:
    def blank(self, generator: Any) -> Reduced:
        return tuple(generator.__reduce__()[:2])

    def state(self, generator: Any) -> tuple[Any, Any]:
        return generator.getstate(), None

    def restore(self, generator: Any, state: tuple[Any, Any]) -> None:
        generator.setstate(state[0])

    def seed(self, generator: Any, seed: int) -> None:
        generator.seed(seed)


class _BitGenerator:
    """It holds all the state of a `numpy.random.Generator`. `spawn` draws on its seed sequence."""

    def blank(self, generator: Any) -> Reduced:
        return type(generator), (0,)

    def state(self, generator: Any) -> tuple[Any, Any]:
        return generator.state, generator._seed_seq

    def restore(self, generator: Any, state: tuple[Any, Any]) -> None:
        generator.__init__(0 if state[1] is None else state[1])
        generator.state = state[0]

    def seed(self, generator: Any, seed: int) -> None:
        generator.__init__(seed)


class _RandomState:
    def blank(self, generator: Any) -> Reduced:
        return _random_state, (type(generator), type(generator._bit_generator))

    def state(self, generator: Any) -> tuple[Any, Any]:
        return generator.get_state(legacy=False), None

    def restore(self, generator: Any, state: tuple[Any, Any]) -> None:
        generator.set_state(state[0])

    def seed(self, generator: Any, seed: int) -> None:
        generator.set_state(type(generator._bit_generator)(seed).state)


def _random_state(cls: type, bits: type) -> Any:
    return cls(bits(0))


class _Torch:
    def blank(self, generator: Any) -> Reduced:
        return type(generator), (generator.device,)

    def state(self, generator: Any) -> tuple[Any, Any]:
        return bytes(generator.get_state().tolist()), None

    def restore(self, generator: Any, state: tuple[Any, Any]) -> None:
        torch = sys.modules["torch"]
        generator.set_state(torch.frombuffer(bytearray(state[0]), dtype=torch.uint8))

    def seed(self, generator: Any, seed: int) -> None:
        generator.manual_seed(seed % (1 << 63))
        if generator.device.type == "cpu":
            # It has used 32 bits of the seed, so two of 100,000 calls would probably draw alike.
            state = bytearray(self.state(generator)[0])
            state[_TORCH_WORDS] = random.Random(seed).randbytes(len(state[_TORCH_WORDS]))
            self.restore(generator, (state, None))


_KINDS: dict[tuple[str, str], GeneratorKind] = {
    ("random", "Random"): _Random(),
    ("numpy.random", "BitGenerator"): _BitGenerator(),
    ("numpy.random", "RandomState"): _RandomState(),
    ("torch", "Generator"): _Torch(),
}


def _is_a(cls: type, module: str, name: str) -> bool:
    return getattr(sys.modules.get(module), name, None) in cls.__mro__


def _find_kind(cls: type) -> GeneratorKind | None:
    """None unless its instances hold a generator's state."""
    if issubclass(cls, random.SystemRandom):
        return None
    return next((kind for place, kind in _KINDS.items() if _is_a(cls, *place)), None)


def _is_generator(cls: type) -> bool:
    return (
        bool(kind_of(cls)) or issubclass(cls, random.SystemRandom) or _is_a(cls, "numpy.random", "Generator")
    )


kind_of: Callable[[type], GeneratorKind | None] = functools.lru_cache(1024)(_find_kind)
is_generator: Callable[[type], bool] = functools.lru_cache(1024)(_is_generator)


def _global_names() -> Iterator[tuple[str, str]]:
    yield "random", "_inst"
    if "numpy.random" in sys.modules:
        yield "numpy.random", "mtrand._rand"
        yield "numpy.random", "mtrand._rand._bit_generator"
    if "torch" in sys.modules:
        yield "torch", "default_generator"


def global_generator(module: str, path: str) -> Any:
    return operator.attrgetter(path)(importlib.import_module(module))


def reduce_stateless(generator: Any) -> Reduced | None:
    """For a generator whose pickle has no state of its own."""
    if isinstance(generator, random.SystemRandom):
        return type(generator), ()
    if not kind_of(type(generator)):
        return type(generator), (generator.bit_generator,)
    for module, path in _global_names():
        if operator.attrgetter(path)(sys.modules[module]) is generator:
            return global_generator, (module, path)
    return None


def dump_state(kind: GeneratorKind, generator: Any) -> tuple[bytes, bytes]:
    drawing, rest = kind.state(generator)
    return pickle.dumps(drawing, 5), pickle.dumps(rest, 5)


def load_state(state: tuple[bytes, bytes]) -> tuple[Any, Any]:
    return pickle.loads(state[0]), pickle.loads(state[1])
