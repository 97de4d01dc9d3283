"""Targets and tables say which rules there are to run."""

import os
from pathlib import Path

import pytest

from tests.flow.helpers import flow, ran, rule, write
from workyard.flow.table import read_rows
from workyard.model.errors import BadInput


def test_targets_are_made_with_what_they_need_and_nothing_else():
    write(rule("a"), rule("b", "a"), rule("c", "b"), rule("d", "not here yet"), rule("mine"))
    write(rule("out/a"), rule("out/deep/b"), rule("outer"), rule("../x"), name="more.json")
    Path("mine").write_text("the only copy")
    assert "2 of 2 rules would run" in flow("-n", "./b").stderr
    assert "2 rules: 2 ran" in flow("-j", 2, os.path.abspath("b")).stderr
    assert ran() == ["a", "b"]
    assert Path("mine").read_text() == "the only copy"
    assert "1 ran, 2 up to date" in flow("c", "a").stderr
    assert ran() == ["c"]
    assert "3 of 3 rules would run" in flow("-n", "out/", "../outside/../x", name="more.json").stderr
    assert "not here yet" in flow("d", status=2).stderr
    assert "did you mean mine?" in flow("mien", status=2).stderr
    assert "takes no target" in flow("c", "--fresh", status=2).stderr


def test_a_table_gives_rows_of_text_and_a_new_row_runs_alone():
    Path("w.jx").write_text("""{"rules": [
        {"command": template("echo {sample_id} >> ran; >{sample_id} echo ", row) + escape(row["note"]),
         "outputs": [row["sample_id"]]} for row in rows]}""")
    table = '\ufeffRun 7\r\n\r\nSample ID;note\r\n007;"$(a); b"\r\n'
    Path("t.csv").write_text(table)
    flow("--table", "t.csv", name="w.jx")
    assert (ran(), Path("007").read_text()) == (["007"], "$(a); b\n")
    Path("t.csv").write_text(table + "1e3;x\r\n")
    flow("--table", "t.csv", name="w.jx")
    assert ran() == ["1e3"]


def rows(table, workflow, **choices):
    Path("t.csv").write_text(table)
    Path("w.jx").write_text(workflow)
    return read_rows("t.csv", choices, "w.jx", [])


def test_a_column_takes_the_workflows_spelling_but_hides_none_of_its_variables():
    workflow = '{"define": {"N": 1}, "rules": [template("{N} {id}", row) for row in rows]}'
    assert rows("ID,n\na,2\n", workflow) == [{"ID": "a", "n": "2", "id": "a"}]
    assert rows("a,2\n", "rows", no_header=True) == [{"1": "a", "2": "2"}]
    assert rows("id;dose\na;1,5\n", "project(rows, dose)", commas="decimal") == [{"id": "a", "dose": "1.5"}]


@pytest.mark.parametrize(
    ("table", "workflow", "fault"),
    [
        ("id,id\na,b\n", 'rows[0]["id"]', "both called 'id'"),
        ("id;dose\na;1,5\n", 'rows[0]["dose"]', "the comma could mean"),
        ("id\na\n", '{"rules": []}', "never uses"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(table, workflow, fault):
    with pytest.raises(BadInput, match=fault):
        rows(table, workflow)
