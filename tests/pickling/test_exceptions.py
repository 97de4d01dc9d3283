import base64
import copyreg
import dataclasses
import errno
import json  # noqa: F401
import pickle
import subprocess  # noqa: F401
import sys
import threading
import traceback
import urllib.error  # noqa: F401
from pathlib import Path

import pytest
import tblib.pickling_support

from workyard.pickling import exceptions, loading
from workyard.pickling.chunks import describe


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    line: int


@dataclasses.dataclass(frozen=True, slots=True)
class FrozenWithSlots(Exception):
    line: int | None


class Keywords(ValueError):
    def __new__(cls, *, row):
        return super().__new__(cls)

    def __init__(self, *, row):
        super().__init__(f"row {row} is bad")
        self.row = row


class Missing(FileNotFoundError):
    def __init__(self, sample):
        super().__init__(errno.ENOENT, "no such sample", Path(sample))


class Mixed(KeyError, OSError):
    pass


class BadReduce(Exception):
    def __init__(self, code, text):
        super().__init__(text)
        self.code = code

    def __reduce__(self):
        return type(self), self.args


class OwnReduce(Exception):
    def __init__(self, cache="full"):
        self.cache = cache

    def __reduce__(self):
        return type(self), ("dropped",)

    def __str__(self):
        return "own"


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


def raised_by(source):
    try:
        exec(source, globals())
    except BaseException as error:
        return error
    raise AssertionError("it did not raise")


def sent_home(error):
    value, detail = exceptions.dump_exception(error, describe)
    return loading.load(value, detail.parts, None)


def places(error):
    return [(frame.filename, frame.lineno, frame.name) for frame in traceback.extract_tb(error.__traceback__)]


@pytest.mark.parametrize(
    ("source", "field", "value"),
    [
        ("raise SystemExit(3)", "code", 3),
        ("raise StopIteration(4)", "value", 4),
        ("b'a\\xff'.decode()", "start", 1),
        ("'aé'.encode('ascii')", "encoding", "ascii"),
        ("compile('\\na b', 'f', 'exec')", "lineno", 2),
        ("import not_installed", "name", "not_installed"),
        ("threading.Lock().size", "name", "size"),
        ("open('absent')", "filename", "absent"),
        ("raise OSError('only words')", "errno", None),
        ("raise BlockingIOError(11, 'again', 5)", "characters_written", 5),
        ("json.loads('[1,')", "pos", 3),
        ("raise subprocess.CalledProcessError(2, 'ls', stderr='why')", "stderr", "why"),
        ("raise urllib.error.HTTPError('url', 404, 'gone', {}, open(__file__, 'rb'))", "code", 404),
        ("raise Frozen(3)", "line", 3),
        ("raise FrozenWithSlots(None)", "line", None),
        ("raise Keywords(row=7)", "row", 7),
        ("raise Missing('s1')", "filename", Path("s1")),
        ("raise Mixed('both')", "args", ("both",)),
        ("raise BadReduce(5, 'words')", "code", 5),
        ("raise OwnReduce()", "cache", "dropped"),
        ("def down(): down()\ndown()", "__cause__", None),
    ],
)
def test_exception_keeps_its_type_message_fields_and_traceback(source, field, value):
    error = raised_by(source)
    copy = sent_home(error)
    assert (type(copy), str(copy), getattr(copy, field)) == (type(error), str(error), value)
    assert places(copy) == places(error) != []


@pytest.mark.parametrize("outer", ["Frozen(1)", "OwnReduce()"])
def test_causes_and_notes_come_too(outer):
    error = raised_by(
        f"try: raise Keywords(row=1)\nexcept Keywords as first:\n  error = {outer}\n"
        "  vars(error)['__notes__'] = ['in a.csv']\n  first.next = error\n  raise error from first"
    )
    copy = sent_home(error)
    assert (copy.__cause__.row, copy.__suppress_context__, copy.__notes__) == (1, True, ["in a.csv"])
    assert copy.__cause__ is copy.__context__ and copy.__cause__.next is copy
    assert places(copy.__cause__) == places(error.__cause__)
    assert not sent_home(raised_by("try: 1 / 0\nfinally: [][0]")).__suppress_context__


@pytest.mark.skipif(sys.version_info < (3, 11), reason="groups came with Python 3.11")
def test_group_keeps_its_members():
    class Batch(ExceptionGroup):  # noqa: F821
        def __new__(cls, errors, code):
            return super().__new__(cls, f"batch {code}", errors)

    copy = sent_home(Batch([raised_by("raise Frozen(2)"), ValueError(threading.Lock())], 9))
    assert (copy.message, copy.exceptions[0].line, type(copy.exceptions[1])) == ("batch 9", 2, ValueError)
    assert copy.exceptions[0].__traceback__


def test_value_that_cannot_travel_is_replaced_by_its_text():
    lock = threading.Lock()
    error = ValueError("words", lock)
    error.details, error.broken, error.path = {"row": 3, "locks": [lock]}, Unloadable(), Path("a")
    copy = sent_home(error)
    assert (str(copy), repr(copy.details), repr(copy.broken)) == (
        str(error),
        repr(error.details),
        repr(error.broken),
    )
    assert (copy.details["row"], copy.path) == (3, Path("a"))
    error.retry = lambda: lock
    assert sent_home(error).details["row"] == 3


def test_exception_that_0_1_0_journaled_still_loads():
    copy = pickle.loads(base64.b64decode(JOURNALED))
    assert (type(copy), copy.code, type(copy.__cause__)) == (SystemExit, 3, KeyError)
    assert places(copy)[-1] == ("<string>", 1, "<module>")


JOURNALED = """
gAWV0QEAAAAAAACMFnRibGliLnBpY2tsaW5nX3N1cHBvcnSUjBJ1bnBpY2tsZV9leGNlcHRpb26Uk5QojAhidWlsdGluc5SMClN5c3RlbUV4
aXSUk5RLA4WUaACMHXVucGlja2xlX2V4Y2VwdGlvbl93aXRoX2F0dHJzlJOUKGgDjAhLZXlFcnJvcpSTlH2UKIwIX19kaWN0X1+UfZSMBGFy
Z3OUKXVOTk6JTil0lFKUaACMEnVucGlja2xlX3RyYWNlYmFja5STlIwFdGJsaWKUjAVGcmFtZZSTlCmBlH2UKIwIZl9sb2NhbHOUfZSMCWZf
Z2xvYmFsc5R9lIwGZl9jb2RllGgTjARDb2RllJOUKYGUfZQojAtjb19maWxlbmFtZZSMCDxzdHJpbmc+lIwHY29fbmFtZZSMCDxtb2R1bGU+
lIwLY29fYXJnY291bnSUSwCMEWNvX2t3b25seWFyZ2NvdW50lEsAjAtjb192YXJuYW1lc5QpjApjb19ubG9jYWxzlEsAjAxjb19zdGFja3Np
emWUSwCMCGNvX2ZsYWdzlEtAjA5jb19maXJzdGxpbmVub5RLAHVijAhmX2xpbmVub5RLAXViSwFOh5RSlE6IdJRSlH2UYi4=
"""


def test_fields_arrive_though_a_library_has_installed_tblibs_pickling(monkeypatch):
    monkeypatch.setitem(copyreg.dispatch_table, UnicodeDecodeError, tblib.pickling_support.pickle_exception)
    error = raised_by("b'a\\xff'.decode()")
    assert (str(sent_home(error)), sent_home(error).start) == (str(error), 1)
