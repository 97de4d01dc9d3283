"""Calls never repeat each other's draws by accident, and draw the same on every run."""

import copy
import gc
import importlib.util
import random
import weakref
from pathlib import Path

import numpy
import pytest

from tests.harness import need

EVERY_WAY = """
    import functools, json, random, sys, types, numpy, lab, workyard
    {more}
    def draws(make, draw):
        global shared
        def closure(held): return lambda: draw(held)
        def unbox(box): return draw(box.rng)
        def use_global(*_): return draw(shared)
        ways = {{
            "argument": lambda rng: [yard.submit(draw, rng) for _ in range(3)],
            "inside": lambda rng: [yard.submit(unbox, box=types.SimpleNamespace(rng=rng)) for _ in range(3)],
            "large": lambda rng: [yard.submit(lambda x: draw(x[1]), [bytes(99_000), rng]) for _ in range(3)],
            "partial": lambda rng: [yard.submit(functools.partial(draw, rng)) for _ in range(3)],
            "closure": lambda rng: [yard.submit(closure(rng)) for _ in range(3)],
            "global": lambda rng: [yard.submit(use_global, 1) for _ in range(3)],
            "module": lambda rng: [yard.submit(lab.draw, draw) for _ in range(3)],
            "map": lambda rng: yard.map(draw, [rng] * 3),
            "map with a global": lambda rng: yard.map(use_global, range(3)),
            "future": lambda rng: [yard.submit(draw, made) for made in [yard.submit(make)] * 3],
        }}
        for way, run in ways.items():
            shared = lab.RNG = make()
            drawn = [each if type(each) is float else each.result() for each in run(shared)]
            assert drawn[0] == draw(make()) and len(set(drawn)) == 3, (way, drawn)
            yield drawn
    with workyard.Executor(local_cores=int(sys.argv[1])) as yard:
        print([list(draws(*kind)) for kind in [{kinds}]])
"""


def write_lab():
    Path("lab.py").write_text("RNG = None\ndef draw(how): return how(RNG)")


def test_each_further_call_has_its_own_stream_on_every_run(program):
    write_lab()
    kinds = """
        (lambda: random.Random(1), lambda rng: rng.gauss(0, 1)),
        (lambda: random.Random(1).random, lambda method: method()),
        (lambda: numpy.random.default_rng(1), lambda rng: rng.random()),
        (lambda: numpy.random.default_rng(1), lambda rng: rng.spawn(1)[0].random()),
        (lambda: numpy.random.RandomState(1).normal, lambda method: method()),
    """
    first, second = (program(EVERY_WAY.format(more="", kinds=kinds), cores) for cores in (1, 2))
    assert first.stdout == second.stdout
    assert first.stderr.count("copy.deepcopy(rng)") == 1


def test_pytorch_and_scipy(program):
    need(all(map(importlib.util.find_spec, ("scipy", "torch"))), "SciPy and PyTorch")
    write_lab()
    more = """import scipy.stats, torch
    def frozen():
        distribution = scipy.stats.norm(5)
        distribution.random_state = 1
        return distribution
    def check_globals():
        with workyard.Executor(local_cores=1) as yard:
            rand = functools.partial(torch.rand, 1, generator=torch.default_generator)
            for draw in (scipy.stats.norm(5).rvs, rand):
                assert len({float(yard.submit(draw).result()) for _ in range(5)}) == 5
    check_globals()"""
    kinds = """
        (lambda: torch.Generator().manual_seed(1), lambda rng: torch.rand(1, generator=rng).item()),
        (frozen, lambda distribution: float(distribution.rvs())),
    """
    program(EVERY_WAY.format(more=more, kinds=kinds), 1)


def test_seeded_generator_that_a_module_makes_on_import(program):
    Path("lab.py").write_text("import random\nRNG = random.Random(1)\ndef draw(): return RNG.random()")
    program("""
        import lab, random, workyard
        with workyard.Executor(local_cores=1) as yard:
            drawn = [yard.options(env={"PROCESS": name}).submit(lab.draw).result() for name in "abb"]
        assert drawn[0] == random.Random(1).random() and len(set(drawn)) == 3
    """)


def test_resume_reuses_each_stream_and_mistakes_none_for_another(program):
    source = """
        import os, random, sys, workyard
        rng = random.Random(1)
        def draw(n): return rng.random(), os.urandom(8).hex()
        with workyard.Executor("draws", local_cores=1, resume=True) as yard:
            for word in sys.argv[1:]:
                print(*yard.submit(draw, int(word)).result())
    """
    first, again, swapped = (program(source, *words).stdout.split() for words in ("112", "112", "211"))
    assert first == again
    assert swapped[::2] == first[::2] and swapped[1] not in first


@pytest.mark.parametrize(
    "draw", [random.random, random.SystemRandom().random, numpy.random.rand, numpy.random.mtrand._rand.rand]
)
def test_global_generator_is_the_workers_own(yard, draw):
    futures = [yard.submit(draw) for _ in range(5)] + [yard.submit(lambda f: f(), draw) for _ in range(5)]
    assert len({future.result() for future in futures}) == 10


def test_copies_and_reseeded_generators_draw_as_they_would_here(yard):
    rng, draw = numpy.random.default_rng(5), lambda *rngs: [each.random() for each in rngs]
    expected = copy.deepcopy(rng).random()
    assert [yard.submit(draw, copy.deepcopy(rng)).result() for _ in range(3)] == [[expected]] * 3
    yard.submit(draw, rng).result()
    derived, copied = yard.submit(draw, rng, copy.deepcopy(rng)).result()
    assert derived != expected == copied
    rng.random()
    assert yard.submit(draw, rng).result() == draw(rng)


def test_maps_that_run_together_draw_the_same_on_every_run(yard):
    def run():
        rng = random.Random(1)
        maps = [yard.map(lambda _: rng.random(), range(300), buffersize=7) for _ in range(2)]
        return list(zip(*maps, strict=True))

    first = run()
    assert first == run() and len({number for pair in first for number in pair}) == 600


def test_subclass_keeps_its_attributes(yard):
    class Dice(random.Random):
        def roll(self):
            return self.sides, self.random()

    dice = Dice(1)
    dice.sides = 6
    rolls = [yard.submit(dice.roll).result() for _ in range(2)]
    assert rolls[0] == dice.roll() != rolls[1] and rolls[1][0] == 6


def test_generators_that_the_program_has_dropped_are_let_go(yard):
    rng = random.Random()
    dropped = weakref.ref(rng)
    yard.submit(random.Random.random, rng).result()
    del rng
    assert len(set(yard.map(random.Random.random, map(random.Random, range(2000))))) == 2000
    gc.collect()
    assert dropped() is None
