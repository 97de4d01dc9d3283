"""The pickles that Workyard 0.1.0 journaled still load, and cloudpickle still has what is taken from it."""

import os
import pickle
import shutil
import subprocess
import sys
import types
from pathlib import Path

import cloudpickle
import pytest

import workyard
from workyard.pickling.definitions import cloud


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the sample holds bytecode of Python 3.11")
def test_results_of_the_first_release_load_and_its_calls_run_once_more():
    shutil.copytree(Path(__file__).parent / "results-0.1.0", ".", dirs_exist_ok=True)
    os.renames("run", ".workyard/kept")
    with workyard.Executor(name="kept", resume=True) as yard:
        (earlier,) = yard.results()
        point, function, refusal, content = earlier.value
    assert (earlier.key, earlier.args[0].twice(), earlier.kwargs["scale"](1)) == ("first", 6, 2)
    assert (point.twice(), point.band.name, function()) == (8, "RED", 3)
    assert (repr(refusal), content) == ("Refusal('no')", b"x" * 40_000)

    runs = [subprocess.run([sys.executable, "program.py"], capture_output=True, text=True) for _ in range(2)]
    assert [run.stdout for run in runs] == ["4\n"] * 2
    assert ["reused 1 of 1" in run.stderr for run in runs] == [False, True]


def test_cloudpickle_reduces_what_pickle_refuses():
    for value in (property(len), staticmethod(len), classmethod(len), {1: 2}.keys(), Path("a").exists):
        make, arguments = cloud.REDUCERS[type(value)](value)
        assert type(make(*arguments)) is type(value)
    for kind in (type(None), types.FunctionType):
        make, arguments = cloud.reduce_compiled_class(kind)
        assert pickle.loads(pickle.dumps(make))(*arguments) is kind
    assert cloud.reduce_compiled_class(int) is NotImplemented


def test_cloudpickle_fills_a_class_and_tells_which_modules_go_by_value():
    cloud.fill_class(blank := type("Blank", (), {}), ({"size": 3}, {}))
    assert blank.size == 3
    cloudpickle.register_pickle_by_value(shutil)
    try:
        assert [cloud.is_sent_by_value(name) for name in ("shutil", "shutil.a", "shut")] == [
            True,
            True,
            False,
        ]
    finally:
        cloudpickle.unregister_pickle_by_value(shutil)
