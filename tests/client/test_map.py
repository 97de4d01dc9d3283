import concurrent.futures as standard
import contextlib
import functools
import importlib.util
import itertools
import operator
import queue
import random
import threading
import time
import weakref
from pathlib import Path

import numpy
import pytest

import workyard
from tests.harness import need, until
from workyard.client.executor import map_digest, map_watch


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
    until(lambda: not yard._table.session.unfinished)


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


LONG = 10_500
SCALE = 1


class Settings:
    scale = 1

    @property
    def doubled(self):
        return 2 * self.scale


def scaled(count):
    for _ in range(count):
        yield SCALE


def rebound_cell():
    offset = scale = zero = 1

    def change():
        nonlocal scale
        scale = 100

    return (offset + scale - zero for _ in range(LONG)), change, "'scale'"


def rebound_global():
    return itertools.islice(scaled(2 * LONG), LONG), lambda: globals().update(SCALE=SCALE + 1), "'SCALE'"


def changed_class_attribute():
    settings = Settings()
    items = enumerate(settings.doubled for _ in range(LONG))
    return items, lambda: setattr(Settings, "scale", Settings.scale + 1), "'scale'"


def changed_item():
    shared = [1]
    return [shared] * LONG, lambda: shared.append(2), "the input of map changed"


def changed_repeated():
    shared = [1]
    return itertools.repeat(shared), lambda: shared.append(2), "the input of map changed"


def changed_array():
    array = numpy.ones(LONG)
    return array, lambda: array.fill(2), "the input of map changed"


def changed_argument():
    def rows(table):
        for _ in range(LONG):
            yield table["scale"]

    params = {"scale": 1}
    return rows(params), lambda: params.update(scale=2), "'table'"


def slow_and_short():
    params, go_on = {"scale": 1}, threading.Event()

    def change():
        params["scale"] = 2
        go_on.set()

    return (go_on.wait() and params["scale"] for _ in range(3)), change, "'params'"


@pytest.fixture
def stalled():
    """With no worker, a map reads one window and no more."""
    executor = workyard.Executor(name="stalled")
    yield executor
    executor.shutdown(cancel_futures=True)


def test_input_that_changes_before_it_is_read_raises(stalled):
    cases = (rebound_cell, rebound_global, changed_class_attribute, changed_item, changed_array)
    for case in (*cases, changed_repeated, changed_argument, slow_and_short):
        items, change, words = case()
        results = stalled.map(str, items)
        change()
        with pytest.raises(workyard.BadInput, match=words):
            results._feeder.items.check(LONG) if type(items) is list else next(results)
        results.close()


def test_an_item_may_change_once_its_result_is_taken_and_no_result_comes_of_an_earlier_change():
    rows = [{"x": number} for number in range(20_000)]
    with workyard.Executor(local_cores=1) as yard:
        doubles = yard.map(lambda row, factor: factor * row["x"], rows, itertools.repeat(2))
        for row, double in zip(rows, doubles, strict=True):
            row["x"] = double
        assert [row["x"] for row in rows] == list(range(0, 40_000, 2))

        results, taken = yard.map(lambda row: row["x"], rows), []
        for row in rows:
            row["x"] = -1
        with contextlib.suppress(workyard.BadInput):
            taken.extend(results)
        assert taken == list(range(0, 2 * len(taken), 2))


def test_a_change_in_a_very_large_value_is_noticed(monkeypatch):
    def check(value, change):
        watch = map_watch.InputWatch([iter(value)])
        watch.check(thorough=True, starts="program")
        watch.check(thorough=True)
        change()
        with pytest.raises(workyard.BadInput):
            watch.check(thorough=True)

    monkeypatch.setattr(map_digest, "_PIECE_BYTES", 100)
    mapped, dates = numpy.memmap("file", mode="w+", shape=1000), numpy.zeros(1000, "M8[s]")
    values = [numpy.ones(1000), numpy.ones((4, 100))[::2, ::2], [1] * 1000, dates[::2], mapped]
    for number, value in enumerate([*values, numpy.asarray(mapped)[::-1], numpy.memmap("file", mode="c")]):
        check(value, functools.partial(value.__setitem__, -1, number + 2))
    check(numpy.lib.stride_tricks.sliding_window_view(values[0], 50), lambda: values[0].fill(9))
    check(numpy.memmap("file", mode="r"), lambda: mapped.fill(9))
    Path("other").write_bytes(bytes(1000))
    check(numpy.memmap("other", mode="r"), lambda: Path("other").write_bytes(b"x" * 1001))


def test_a_mapped_file_may_change_only_if_the_tasks_are_given_it(stalled):
    rows = numpy.memmap("file", mode="w+", shape=(LONG, 1))

    def change_during(function, *inputs):
        with contextlib.closing(stalled.map(function, *inputs)) as results:
            rows[-1] += 1
            results._feeder.check(thorough=True)
            if results._feeder.items:
                results._feeder.items.check(LONG)

    change_during(max, [rows] * LONG, itertools.repeat(rows))
    change_during(max, rows)
    change_during(lambda number: rows[number], (number for number in range(LONG) if not rows[number, 0]))
    with pytest.raises(workyard.BadInput, match="file"):
        change_during(str, (int(row[0]) for row in rows))


def test_a_change_in_a_very_large_tensor_is_noticed(program):
    need(importlib.util.find_spec("torch"), "PyTorch")
    text = """
        import torch
        from workyard.client.executor import map_digest
        map_digest._PIECE_BYTES, tensor = 100, torch.ones(4, 250)
        for is_in_pieces in (False, True):
            # With no GPU, a tensor of this shape stands in for one that is there.
            map_digest._is_on_device = lambda it: is_in_pieces and it.dim() == 2
            changed = tensor.clone()
            changed[-1, -1] = 2
            digests = [map_digest.Digester().digest(it) for it in (tensor, tensor.clone(), changed)]
            assert digests[0] == digests[1] != digests[2]
        """
    program(text)


def test_loop_variable_gives_the_right_items_or_an_error(yard):
    for count in (2000, 3 * LONG):
        runs = [yard.map(abs, (scale for _ in range(count))) for scale in (1, 100)]
        assert sum(runs[1]) == 100 * count
        if count < LONG:
            assert sum(runs[0]) == count
        else:
            with pytest.raises(workyard.BadInput, match="'scale', which the input of map uses, changed"):
                for result in runs[0]:
                    assert result == 1


def test_input_may_change_what_it_uses_itself(yard):
    rng, seen, total, late = random.Random(1), [], 0, 0

    def draws():
        nonlocal late
        for number in range(2 * LONG):
            seen.append(rng.random())
            late += number > LONG
            yield seen[-1]

    for result in yard.map(abs, draws()):
        total += result
    assert total == functools.reduce(operator.add, seen) and len(seen) == 2 * LONG


def test_with_buffersize_the_input_may_follow_the_results(yard):
    best = 0
    for result in yard.map(abs, (best + 1 for _ in itertools.count()), buffersize=2):
        if (best := max(best, result)) >= 20:
            break
    assert best == 20


SCAN = """
import common, workyard
with open("imports", "a") as log:
    print("began", file=log)
class Sample:
    def __init__(self, n): self.n = n
try:
    with %s as yard:
        def scaled(sample): return Sample(sample.n * SCALE)
        SCALE = yard.submit(abs, -3).result()
        def run(): return [it.n for it in yard.map(scaled, (Sample(n) for n in range(20)))]
        assert run() == list(range(0, 60, 3))
finally:
    with open("imports", "a") as log:
        print("ended", file=log)
"""


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_module_can_map_its_own_functions_and_objects_while_it_is_imported(program, is_shared):
    making = "workyard.Executor(local_cores=1)"
    Path("common.py").write_text(f"import workyard\nyard = {making}" if is_shared else "")
    Path("lab").mkdir()
    Path("lab/__init__.py").write_text("from lab import scan\nprint('ended', file=open('imports', 'a'))")
    Path("lab/scan.py").write_text(SCAN % ("common.yard" if is_shared else making))
    program("import common, lab")
    assert Path("imports").read_text().split() == ["began", "began", "ended", "ended"]


def test_ctrl_c_within_map_ends_the_map(program):
    source = """
        import itertools, os, signal, workyard
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def endless():
            yield 0
            os.kill(os.getpid(), signal.SIGINT)
            yield from itertools.count()
        with workyard.Executor(local_cores=1) as yard:
            try:
                list(yard.map(abs, endless()))
            except KeyboardInterrupt:
                assert yard.submit(abs, -1).result() == 1
        """
    program(source)
