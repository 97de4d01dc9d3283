"""Exactly what changed runs again."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.flow.helpers import flow, ran, rule, write


def test_insert_one_edit_one_and_reorder_the_rest():
    Path("source").write_text("1\n")
    a, b, c, d, e = rule("a", "source"), rule("b", "a"), rule("c", "b"), rule("d", "a"), rule("e")
    write(a, b, c, d, e)
    flow()
    assert sorted(ran()) == list("abcde")

    write(e, d, rule("new", "d"), c, rule("b", "a", command="echo edited > b"), a)
    reasons = [line.partition("  # ")[2] for line in flow("--dry-run").stdout.splitlines()]
    assert sorted(reasons) == ["command changed", "needs b, which will be made", "not run before"]
    assert ran() == []
    assert "3 ran, 3 up to date" in flow().stderr
    assert sorted(ran()) == ["b", "c", "new"]
    assert Path("c").read_text() == "c\nedited\n"


def test_contents_and_environment_count_but_times_and_resources_do_not():
    Path("one").write_text("1\n")
    Path("two").write_text("2\n")
    write(rule("a", "one"), rule("b", "two"), rule("c", environment={"X": "1"}), rule("d"), rule("e", "d"))
    flow()
    ran()

    os.utime("one")
    Path("two").write_text("3\n")
    Path("d").write_text("edited")
    bigger = rule("a", "one", resources={"memory": 200})
    write(bigger, rule("b", "two"), rule("c", environment={"X": "2"}), rule("d"), rule("e", "d"))
    explained = flow("-n").stdout
    for reason in ("an input changed: 'two'", "environment changed", "an output is missing or changed: 'd'"):
        assert reason in explained
    flow()
    assert sorted(ran()) == list("bcde")
    flow("--fresh")
    assert sorted(ran()) == list("abcde")


def test_a_directory_that_rules_write_into_does_not_count_as_changed():
    write(
        rule("out", command="mkdir out"), *(rule(f"out/{n}", "out", command=f"touch out/{n}") for n in "xy")
    )
    flow()
    ran()
    os.remove("out/x")
    flow()
    assert ran() == ["out/x"]
    shutil.rmtree("out")
    flow()
    assert sorted(ran()) == ["out", "out/x", "out/y"]


def test_the_longest_chain_starts_first():
    write(rule("x"), rule("y"), rule("c", "b"), rule("b", "a"), rule("a"), rule("z"))
    flow("--local-cores", 1)
    assert ran()[0] == "a"


def test_a_long_chain_runs_and_resumes():
    links = (
        {"command": f"ln f{n} f{n + 1}", "outputs": [f"f{n + 1}"], "inputs": [f"f{n}"]} for n in range(1200)
    )
    write(*links)
    Path("f0").touch()
    assert "1,200 ran" in flow().stderr
    os.remove("f1190")
    Path("f1190").write_text("edited")
    assert "11 ran, 1,189 up to date" in flow().stderr


def half_finish_with_stock(cctools):
    Path("source").write_text("1\n")
    broken = rule("c", "b", command="echo half > c; test -e mended")
    write(rule("a", "source"), rule("b", "a"), broken, rule("d", "c"), rule("e"))
    subprocess.run([cctools / "bin/makeflow", "--json", "-r", "0", "w.json"], check=True, timeout=60)
    assert sorted(ran()) == list("abce")
    Path("mended").touch()


def test_a_half_finished_stock_run_is_picked_up(cctools):
    half_finish_with_stock(cctools)
    Path("e").write_text("cut")
    assert len(flow("-n").stdout.splitlines()) == 3
    assert "picking up 2 finished rules" in flow().stderr
    assert sorted(ran()) == list("cde")

    Path("w.json").write_text(Path("w.json").read_text().replace("(echo b", "(echo B"))
    flow()
    assert ran() == list("bcd")


def test_a_stock_log_older_than_the_workflow_is_not_trusted_unasked(cctools):
    half_finish_with_stock(cctools)
    os.utime("w.json.makeflowlog", (1, 1))
    assert "--trust-log" in flow(status=2).stderr
    assert ran() == []
    os.utime("w.json.makeflowlog")
    flow()
    assert ran() == ["c", "d"]


def test_a_stock_log_of_a_jx_workflow_is_not_trusted_unasked(cctools):
    Path("w.jx").write_text('{"rules": [{"command": format("echo %d > a", N), "outputs": ["a"]}]}')
    subprocess.run([cctools / "bin/makeflow", "--jx", "--jx-define", "N=1", "w.jx"], check=True, timeout=60)
    assert "--trust-log" in flow("--jx-define", "N=2", name="w.jx", status=2).stderr
    assert "picking up 1" in flow("--jx-define", "N=1", "--trust-log", name="w.jx").stderr
    flow("--jx-define", "N=2", name="w.jx")
    assert Path("a").read_text() == "2\n"


def test_a_large_journal_with_a_torn_end_still_resumes():
    notes = "#" + "x" * 100_000
    write(*(rule(f"f{n}", command=f"touch f{n} {notes}") for n in range(12)))
    flow()
    journal = Path(".workyard/w.json/journal")
    assert journal.stat().st_size > 1 << 20
    with journal.open("ab") as file:
        file.write(b"\0\0\1\0torn")
    os.remove("f3")
    assert "1 ran, 11 up to date" in flow().stderr
    assert "12 up to date" in flow().stderr


def test_a_workflow_with_one_output_in_common_leaves_the_journal_of_one_that_is_away():
    write(rule("a"), rule("b"), rule("report", "a", "b"))
    flow()
    os.rename("w.json", "away")
    write(rule("report", command="echo other > report"), name="other.json")
    assert "has gone" not in flow(name="other.json").stderr
    ran()
    os.rename("away", "w.json")
    flow()
    assert ran() == ["report"]


def test_reordering_files_or_renaming_the_workflow_reruns_nothing():
    Path("source").write_text("1\n")
    parts, last = [rule("a"), rule("b")], rule("c", "a", "source", "b", command="cat a b > c; touch d")
    write(*parts, last | {"outputs": ["c", "d"]})
    write(rule("other"), name="other.json")
    flow()
    flow(name="other.json")
    ran()

    write(*parts, last | {"inputs": ["b", "source", "a"], "outputs": ["d", "c"]})
    assert "3 up to date" in flow().stderr
    os.remove("other.json")
    os.renames("w.json", "flows/new.json")
    assert "w.json has gone" in flow(name="flows/new.json").stderr
    assert ran() == []
    Path("source").write_text("2\n")
    flow(name="flows/new.json")
    assert ran() == ["c"]
