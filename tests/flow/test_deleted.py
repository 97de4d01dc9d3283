"""An intermediate file may be deleted to save space."""

import os
import shutil
from pathlib import Path

from tests.flow.helpers import flow, ran, rule, write


def remove(*names):
    for name in names:
        os.remove(name)


def test_it_is_made_again_only_for_a_rule_that_needs_it_or_when_it_is_named():
    Path("source").write_text("1\n")
    rules = [rule("a", "source"), rule("b", "a"), rule("c", "b"), rule("x"), rule("end", "c", "x")]
    write(*rules)
    flow()
    ran()
    remove("a", "b", "x")
    assert "5 up to date" in flow().stderr
    assert not os.path.exists("a")

    flow("b")
    assert (ran(), Path("b").read_text()) == (["a", "b"], "b\na\n1\n")
    assert "0 of 5" in flow("-n").stderr
    remove("a", "b")
    write(*rules[:4], rule("end", "c", "x", command="cat x c > end"))
    assert "2 of 5" in flow("-n").stderr
    flow()
    assert ran() == ["x", "end"]

    Path("source").write_text("2\n")
    remove("x")
    flow()
    assert sorted(ran()) == ["a", "b", "c", "end", "x"]
    assert Path("end").read_text() == "x\nc\nb\na\n2\n"
    remove("a")
    flow("a")
    assert "0 of 5" in flow("-n").stderr


def test_what_was_made_from_it_runs_again_if_it_comes_out_differently():
    write(rule("d", command="mkdir d; date +%N > d/x"), rule("b", "d", command="cp d/x b"))
    flow()
    shutil.rmtree("d")
    flow("d")
    shutil.rmtree("d")
    assert ran() == ["d", "b", "d"]
    flow()
    assert ran() == ["d", "b"]
    assert Path("b").read_text() == Path("d/x").read_text()
