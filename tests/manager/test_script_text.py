"""Resume reruns a command when a file or a variable that its script mentions has changed."""

import os
import sys
from pathlib import Path

from tests.faults.cluster import lines
from tests.harness import workyard
from tests.manager.test_named_files import DRAW, EDIT, in_turn, reran, resumed, shell

SETUP = """
mkdir bin; echo a > fit.yaml; echo a > 'my file'; echo 'cat fit.yaml' > lib.sh; echo : > bin/near.sh
echo old > run.log; echo 'open("fit.yaml")' > tools.py
"""
RERUN = [
    ("s.sh", "cat fit.yaml", f"{EDIT} fit.yaml"),
    ("s.sh", "cat fit.yaml", "rm fit.yaml"),
    ("s.sh", "cat 'my file'", f"{EDIT} 'my file'"),
    ("s.sh", ". ./lib.sh", f"{EDIT} fit.yaml"),
    ("bin/s.sh", '. "$(dirname "$0")/near.sh"', f"{EDIT} bin/near.sh"),
    ("s.py", "print('a', open('fit.yaml').read())", f"{EDIT} fit.yaml"),
    ("s.py", "import tools", f"{EDIT} fit.yaml"),
]
REUSE = [
    ("s.sh", "cat fit.yaml", "touch fit.yaml"),
    ("s.sh", "true # see fit.yaml", f"{EDIT} fit.yaml"),
    ("s.sh", "echo 1 >> run.log", ": > run.log"),
    ("s.sh", "echo 1 > run.log", "rm run.log"),
    ("s.sh", "echo 1 > new.log", "rm new.log"),
    ("s.py", '"""It follows fit.yaml closely."""', f"{EDIT} fit.yaml"),
]


def test_a_command_runs_again_exactly_if_an_input_that_its_script_mentions_has_changed():
    cases = RERUN + REUSE

    def draw():
        futures = []
        with resumed() as yard:
            for number, (script, _, _) in enumerate(cases):
                program = "sh" if script.endswith(".sh") else f"{sys.executable} -S"
                futures.append(yard.command(f"cd case{number}; {program} {script} > /dev/null; {DRAW}"))
        return [future.result().stdout for future in futures]

    for number, (script, text, _) in enumerate(cases):
        os.mkdir(f"case{number}")
        shell(SETUP, f"case{number}")
        Path(f"case{number}", script).write_text(text)
    first = draw()
    for number, (_, _, change) in enumerate(cases):
        shell(change, f"case{number}")
    assert [case for case, again in zip(cases, reran(first, draw()), strict=True) if again] == RERUN


def test_a_variable_that_a_script_mentions_counts(monkeypatch, capfd):
    Path("a.sh").write_text("trap '' TERM; echo ${RATE:-1}")
    Path("b.py").write_text("import os; os.environ.get('STEPS')")
    commands = "sh a.sh", f"{sys.executable} -S b.py"
    monkeypatch.setenv("STEPS", "first-secret")
    first = in_turn(*commands)
    assert b"first-secret" not in Path(".workyard/r/journal").read_bytes()
    monkeypatch.setenv("TERM", "other")
    monkeypatch.delenv("STEPS")
    assert reran(first, second := in_turn(*commands)) == [False, True]
    assert "a variable changed ($STEPS)" in capfd.readouterr().err
    monkeypatch.setenv("RATE", "2")
    assert reran(second, in_turn(*commands)) == [True, False]


def test_a_listed_script_is_read_too_and_other_rules_outputs_do_not_count(monkeypatch):
    Path("w.makeflow").write_text("a.txt: s.sh\n\tsh s.sh 1\n\nb.txt: a.txt s.sh\n\tsh s.sh 2\n")
    Path("s.sh").write_text("echo $1 >> ran; [ $1 = 1 ] && cat fit.yaml > a.txt || echo ${RATE:-1} > b.txt")
    Path("fit.yaml").write_text("old")
    for _ in range(2):
        workyard("flow", "w.makeflow")
    monkeypatch.setenv("RATE", "2")
    workyard("flow", "w.makeflow")
    Path("fit.yaml").write_text("new")
    for _ in range(2):
        workyard("flow", "w.makeflow")
    assert (Path("a.txt").read_text(), Path("b.txt").read_text()) == ("new", "2\n")
    assert lines("ran") == ["1", "2"] * 3
