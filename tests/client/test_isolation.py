"""A call sees the program's values as they were when it was submitted, whatever ran before it."""

import functools

import numpy
import pytest


def test_a_class_is_as_it_was_at_each_submit(program):
    program("""
        import workyard
        class C:
            k = 1
            def m(self): return G
        def read(_=None): return C.k, C().m(), hasattr(C, "late")
        with workyard.Executor(local_cores=1) as yard:
            G = 1
            old = yard.submit(lambda: C())
            old.result()
            for G in (1, 2, 1, 2, 1):
                C.k = G
                assert yard.submit(read).result() == (G, G, False)
            C.k = G = 3
            assert yard.submit(read, old).result() == (3, 3, False)
            C.late = True
            assert yard.submit(read).result() == (3, 3, True)
            del C.late
            assert yard.submit(read).result() == (3, 3, False)
    """)


class Simulation:
    def __init__(self):
        self.time, self.field = 0, numpy.zeros(100_000)

    def __call__(self, step):
        self.time += step
        self.field += step
        return self.time, self.field[-1]


@pytest.mark.parametrize(
    "function",
    [Simulation(), Simulation().__call__, functools.partial(Simulation.__call__, Simulation())],
    ids=["object", "method", "partial"],
)
def test_what_a_callable_carries_is_new_for_each_call(yard, function):
    assert list(yard.map(function, [2] * 20)) == [(2, 2)] * 20
