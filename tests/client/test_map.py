import concurrent.futures as standard
import itertools
import operator
import queue
import time
import weakref

import pytest

import workyard
from tests.harness import until


def test_results_come_in_order(yard):
    assert list(yard.map(operator.mul, range(30_000), itertools.repeat(2))) == list(range(0, 60_000, 2))
    assert list(yard.map(abs, [])) == []


def test_endless_input_is_read_through_a_window(yard):
    numbers = itertools.count()
    results = yard.map(abs, numbers, buffersize=50)
    assert list(itertools.islice(results, 1000)) == list(range(1000))
    results.close()
    assert next(numbers) <= 1000 + 51
    assert list(results) == []


def test_input_may_wait_for_results_and_submit(yard):
    feedback = queue.Queue()
    feedback.put(0)
    inputs = (yard.submit(abs, number).result() for number in iter(feedback.get, 5))
    for result in yard.map(lambda number: number + 1, inputs):
        feedback.put(result)
    assert result == 5


def test_error_of_a_call_or_of_the_input_is_raised_in_its_place(yard):
    for results in (yard.map(lambda x: 2 // x, [1, 2, 0, 1]), yard.map(abs, (2 // x for x in [1, 2, 0]))):
        assert [next(results), next(results)] == [2, 1]
        with pytest.raises(ZeroDivisionError):
            next(results)
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(yard.map(lambda x: next(iter(x)), [[]]))


def test_result_that_was_read_is_let_go(yard):
    results = yard.map(set, ["a", "b", "c"])
    first = weakref.ref(next(results))
    next(results)
    until(lambda: first() is None)


def test_timeout_cancels_the_rest(yard):
    with pytest.raises(standard.TimeoutError):
        next(yard.map(time.sleep, [1000] * 5, timeout=0.05))
    until(lambda: not yard._dispatcher.session.unfinished)


def test_function_and_list_are_taken_as_they_were_at_the_call(yard):
    scale, numbers = [2], list(range(500))
    results = yard.map(lambda x: x * scale[0], numbers, buffersize=10)
    scale[0] = 3
    numbers.clear()
    assert list(results) == list(range(0, 1000, 2))


def test_leaving_the_block_runs_the_rest_unless_closed(tmp_path):
    with workyard.Executor(local_cores=2) as own:
        kept = own.map(abs, range(300), buffersize=10)
        own.map(lambda n: (tmp_path / f"n{n}").touch(), range(30), buffersize=2)
        own.map(abs, itertools.count(), buffersize=10).close()
        for _ in own.map(abs, itertools.count()):
            break
    assert list(kept) == list(range(300))
    assert len(list(tmp_path.glob("n*"))) == 30
