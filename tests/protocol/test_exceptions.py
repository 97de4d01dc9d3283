import pickle

import pytest

from workyard.protocol import calls, exceptions


@pytest.mark.parametrize(
    ("source", "field", "value"),
    [
        ("raise SystemExit(3)", "code", 3),
        ("raise StopIteration(4)", "value", 4),
        ("b'a\\xff'.decode()", "start", 1),
        ("'aé'.encode('ascii')", "encoding", "ascii"),
        ("compile('\\na b', 'f', 'exec')", "lineno", 2),
    ],
)
def test_builtin_exception_keeps_its_fields(source, field, value):
    with pytest.raises(BaseException) as raised:
        exec(source)
    copy = pickle.loads(exceptions.dump_exception(raised.value, calls.describe)[0])
    assert (type(copy), str(copy), getattr(copy, field)) == (raised.type, str(raised.value), value)
    assert copy.__traceback__
