"""The quick ways to pickle arguments, and to find their files, give what the full ways give."""

import datetime
import os
import random
import types
from pathlib import Path

import numpy
import pandas
import pytest

from workyard.client.submission.argument_files import files_among
from workyard.client.submission.named_files import named_files
from workyard.client.submission.shapes import LastShape
from workyard.client.submission.strings import strings_in
from workyard.pickling.chunks import describe
from workyard.snapshot.arguments import dump_arguments

ROWS = [(number, f"gene{number}", random.Random(number).random()) for number in range(2000)]
FRAME = pandas.DataFrame(numpy.random.default_rng(0).random((4000, 3)), columns=["od", "ph", "t"])
SHEET = pandas.DataFrame({"path": ["a.fq"] * 50 + ["b.fq"] * 50, "reads": range(100)})


@pytest.fixture(autouse=True)
def _in_a_directory_of_data(tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("reads (1)").mkdir()
    for name in ("a.fq", "b.fq", "reads (1)/c.fq", "../d.fq", "é.fq", "n" * 200, os.fsdecode(b"\xff.fq")):
        Path(name).touch()


class Whole:
    """Its pickle has the path in another form."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Whole, (os.path.abspath(self.path),)


class Encoded:
    def __init__(self, path):
        self.path = path

    def __getstate__(self):
        return os.fsencode(self.path)[::-1]


class Sample:
    """It works out its path."""

    def __init__(self, backwards):
        self.backwards = backwards

    def __fspath__(self):
        return self.backwards[::-1]


def files_of(*args):
    return files_among(args, dump_arguments(args, (), describe, None))


def test_a_large_table_names_its_files_however_they_are_spelt():
    whole = os.path.abspath("a.fq")
    texts = ["a.fq", "./a.fq", "../d.fq", "~/d.fq", "reads (1)", "reads (1)/c.fq", "é.fq", "\udcff.fq"]
    texts += [whole, f"/{whole}", f"/.{whole}", f"/..{whole}", "./" * 200 + "a.fq", "n" * 200]
    holders = [Path, os.fsencode, str, lambda text: types.SimpleNamespace(path=text)]
    holders += [lambda text: numpy.array([text]), lambda text: {text: 1}]
    holders += [Encoded, lambda text: Sample(text[::-1])]
    for value in [*(hold(text) for text in texts for hold in holders), SHEET[:1]]:
        wanted = named_files(strings_in([value]))
        assert len(wanted) == 1
        assert files_of([*ROWS, value]) == files_of(ROWS[:200], value) == wanted, value


def test_a_large_table_names_a_file_from_the_moment_that_it_exists():
    assert files_of(ROWS) == []
    Path("gene1999").touch()
    assert files_of(ROWS) == [os.path.abspath(b"gene1999")]
    for number in range(300):
        Path(f"out{number}").touch()
    assert files_of(ROWS) == [os.path.abspath(b"gene1999")]


@pytest.mark.parametrize(
    ("make", "is_quick"),
    [
        (lambda n: FRAME[n * 30 : n * 30 + 100], True),
        (lambda n: SHEET[n : n + 1], True),
        (lambda n: types.SimpleNamespace(n=n, path=Path("a.fq" if n < 50 else "b.fq")), True),
        (lambda n: numpy.array(["a.fq" if n < 50 else "b.fq"]), True),
        (lambda n: [n, b"a.fq" if n < 50 else b"b.fq"], True),
        (lambda n: {"id": f"sample{n}", "ab"[n % 2] + ".fq": datetime.date(2020, 1, 1 + n % 28)}, True),
        (lambda n: [Path("reads (1)" if n < 50 else "absent", "c.fq"), "reads (1)"], True),
        (lambda n: [Whole("a.fq" if n < 50 else "b.fq")], True),
        (lambda n: [Encoded("a.fq" if n < 50 else "b.fq")], True),
        (lambda n: [Sample("qf.a" if n < 50 else "qf.b")], True),
        (lambda n: [numpy.mean if n < 50 else os.path.join], True),
        (lambda n: ["a.fq"] * n, False),
        (lambda n: [{n, n + 8}], False),
        (lambda n: [random.Random(n)], False),
        (lambda n: [lambda: n], False),
        (lambda n: ["v < @CUT", n], False),
    ],
)
def test_arguments_of_a_known_shape_are_pickled_as_a_first_call_would_be(make, is_quick):
    last, quick_calls = LastShape(), 0
    for number in range(100):
        args = (make(number),)
        if quick := last.pickle(args, ()):
            quick_calls += 1
            full = dump_arguments(args, (), describe, None)
            assert quick[:4] == full[:4]
            assert files_among(args, quick) == files_among(args, full)
    assert quick_calls > 60 if is_quick else not quick_calls


def test_a_set_in_a_large_argument_is_ordered_whatever_it_ends_with():
    lasts = ["new", ROWS[0][1], ROWS[-1][1], b"x", (1, 2), (), 7, 300, 70_000, -1, 0.5, None, True]
    for members in (kind([last]) for last in lasts for kind in (set, frozenset)):
        ordered, plain = (dump_arguments(([ROWS, members],), (), describe, None, it) for it in (True, False))
        assert ordered.parts != plain.parts, members


def test_expecting_large_arguments_changes_no_pickle():
    for count in range(0, 2000, 37):
        rows = ROWS[:count]
        for args in ((rows,), ("name", 0.5, rows), ({"rows": rows}, rows[::2]), ([rows, {1, 9}],)):
            usual, expecting = (dump_arguments(args, (), describe, None, True, it) for it in (False, True))
            assert usual == expecting
