"""A watch sees every change, at every size at which another method takes over, and sees none in reading."""

import collections
import random

import numpy
import pytest

from workyard.snapshot import cpython
from workyard.snapshot.places import CALL
from workyard.snapshot.variables import PickledVariable


class Plain:
    def __init__(self, items):
        self.items = items


def swap_key(table):
    table["other"] = table.pop(next(reversed(table)))


def records(count):
    return [{"moons": [], "mass": 0} for _ in range(count)]


CASES = {
    "list, equal item": (lambda n: [1] * n, lambda it: it.__setitem__(-1, 1.0)),
    "list, longer": (lambda n: [1] * n, lambda it: it.append(1)),
    "list, emptied": (lambda n: [1] * n, list.clear),
    "item moved": (lambda n: [[1] * n, [1] * n], lambda it: it[0].append(it[1].pop())),
    "dict, equal value": (lambda n: dict.fromkeys(range(n), 0), lambda it: it.update({0: False})),
    "dict, other key": (lambda n: dict.fromkeys(map(str, range(n))), swap_key),
    "dict of lists": (lambda n: {k: [] for k in range(n)}, lambda it: it[0].append(1)),
    "records, equal value": (records, lambda it: it[len(it) // 2].update(mass=0.0)),
    "records, other key": (records, lambda it: swap_key(it[-1])),
    "records, inner list": (records, lambda it: it[0]["moons"].append(1)),
    "attribute of one of many": (lambda n: [*map(Plain, range(n))], lambda it: setattr(it[-1], "items", 0.5)),
    "order": (lambda n: collections.OrderedDict.fromkeys(range(n)), lambda it: it.move_to_end(0)),
    "counter": (lambda n: collections.Counter(range(n)), lambda it: it.update([0])),
    "set": (lambda n: set(range(n)), lambda it: it.symmetric_difference_update({0, -1})),
    "deque": (lambda n: collections.deque(range(n)), lambda it: it.rotate()),
    "attribute": (lambda n: Plain((Plain([0] * n),)), lambda it: it.items[0].items.pop()),
    "bytearray": (bytearray, lambda it: it.__setitem__(0, 1)),
    "array": (lambda n: numpy.zeros(n * 100), lambda it: it.put(7, -0.0)),
    "strided array": (lambda n: numpy.zeros(n * 100)[::3], lambda it: it.put(7, 1)),
    "array of lists": (lambda n: numpy.array([[], *[[0]] * n], object), lambda it: it[0].append(1)),
    "generator": (random.Random, random.Random.random),
}


@pytest.mark.parametrize("size", [2, 1000])
@pytest.mark.parametrize(("make", "change"), CASES.values(), ids=CASES)
@pytest.mark.parametrize("is_usable", [True, False], ids=["cpython", "plain"])
def test_a_change_is_seen(monkeypatch, is_usable, make, change, size):
    monkeypatch.setattr(cpython, "IS_USABLE", is_usable and cpython.IS_USABLE)
    value = make(size)
    watches = [PickledVariable((CALL, ""), value, ()).watch for _ in range(2)]
    repr(value)
    assert all(watch.holds() for watch in watches)
    change(value)
    assert not any(watch.holds() for watch in watches)


def test_a_change_to_any_one_of_many_scattered_dicts_is_seen():
    tables = random.Random(0).sample([{"a": 0} for _ in range(1000)], 300)
    other = cpython.watch_dict(unrelated := {})
    for table in tables:
        unchanged = cpython.watch_dicts(tables)
        unrelated["a"] = table
        assert unchanged() and not other()
        table["a"] = 1
        assert not unchanged()


def test_this_python_reports_changes_to_a_dict():
    assert cpython.IS_USABLE
    table = {}
    for count in range(3):
        unchanged = cpython.watch_dict(table)
        assert unchanged()
        table[count] = None
        assert not unchanged()
