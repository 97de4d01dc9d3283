"""A call gives what it would give in a process pool forked from the program at `submit`."""

import importlib.util

import pytest

from tests.differential.corpus import PROGRAMS, Program
from tests.differential.generator import generate
from tests.differential.rig import Rig
from tests.harness import need


@pytest.fixture(scope="module")
def rig():
    with Rig() as rig:
        yield rig


@pytest.mark.parametrize("program", [*PROGRAMS, *map(generate, range(20))], ids=lambda program: program.name)
def test_program_prints_the_same_as_on_a_forked_pool(rig, program):
    for library in program.libraries:
        need(importlib.util.find_spec(library.partition(".")[0]), library)
    difference = rig.difference(program)
    assert not difference, f"{program}\n{difference}"


def test_a_difference_is_noticed(rig):
    program = Program(
        "parent", {"main.py": "import os\nprint(pool.submit(os.getppid).result() == os.getpid())"}
    )
    assert "-True\n+False" in rig.difference(program)
