import importlib.util
from pathlib import Path

import pytest

from tests.harness import need

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("example", "package", "printed"),
    [
        ("with_asyncio", "asyncio", "1024 hello"),
        ("with_dask", "dask", str(sum(number % 7 for number in range(1_000_000)))),
        ("with_optuna", "optuna", "COMPLETE PRUNED"),
        ("with_scikit_learn", "sklearn", "{'C': 1, 'kernel': 'linear'} ran on workers: True"),
    ],
)
def test_example(program, example, package, printed):
    need(importlib.util.find_spec(package), package)
    assert program((EXAMPLES / f"{example}.py").read_text()).stdout == printed + "\n"


def test_joblib_finds_the_back_end_and_gets_errors_and_generators(program):
    source = """
        import os, time
        from joblib import Parallel, delayed, parallel_config
        import workyard

        with parallel_config(backend="workyard"):
            assert os.getpid() not in Parallel()(delayed(os.getpid)() for _ in range(9))
            try:
                Parallel()([delayed(divmod)(1, 0), delayed(time.sleep)(1000)])
            except ZeroDivisionError:
                print(sum(Parallel(return_as="generator")(delayed(abs)(-n) for n in range(3000))))
    """
    assert program(source).stdout == f"{sum(range(3000))}\n"


def test_joblib_takes_its_options_and_finds_the_method_of_its_older_releases(program):
    program("""
        import os, workyard.joblib
        from joblib import Parallel, delayed, parallel_config
        del workyard.joblib.Backend.submit  # Its base class then does as joblib 1.4 did.
        with parallel_config(backend="workyard", inner_max_num_threads=3, env={"A": "b"}):
            assert Parallel()(map(delayed(os.getenv), ["OMP_NUM_THREADS", "A"])) == ["3", "b"]
            parallel = Parallel(initializer=os.chdir, initargs=("/usr",))
            assert parallel([delayed(os.getcwd)()]) == ["/usr"] != Parallel()([delayed(os.getcwd)()])
    """)


def test_joblib_raises_for_a_late_item_that_cannot_travel_and_shares_a_mapped_file(program):
    program("""
        import numpy, pytest, threading, workyard.joblib
        from joblib import Parallel, delayed, parallel_config
        def square(out, n): out[n] = n * n
        with parallel_config(backend="workyard"):
            with pytest.raises(workyard.BadInput, match="cannot be sent"):
                Parallel()(delayed(id)(threading.Lock() if n == 300 else n) for n in range(500))
            out = numpy.memmap("out", mode="w+", shape=9)
            Parallel()(delayed(square)(out, n) for n in range(9))
            assert out.tolist() == [n * n for n in range(9)]
    """)
