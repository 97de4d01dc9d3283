"""`workyard flow --to ssh://HOST/NAME`"""

import os
from pathlib import Path

from tests.harness import workyard

WORKFLOW = """\
parts:
\tmkdir parts

parts/a: source parts
\ttr a-z A-Z < source > parts/a; echo index > parts/a.idx

parts/b: parts/a
\tcat parts/a parts/a > parts/b

all: parts parts/a parts/b
\tcat parts/a parts/b > all
"""


def test_a_workflow_leaves_here_what_a_local_run_would(cluster):
    def flow(*words):
        done = workyard("flow", "Makeflow", *words)
        assert done.returncode == 0, done.stderr
        return done.stderr

    Path("Makeflow").write_text(WORKFLOW)
    Path("source").write_text("x")

    flow("--to", cluster.address)
    assert Path("all").read_text() == "XXX"
    assert sorted(os.listdir("parts")) == ["a", "a.idx", "b"]

    untouched = os.stat("parts/a").st_mtime_ns
    Path("all").write_text("edited")
    flow("--to", cluster.address)
    assert os.stat("parts/a").st_mtime_ns == untouched
    assert Path("all").read_text() == "XXX"
    assert Path(".workyard-replaced/all").read_text() == "edited"

    Path("source").write_text("y")
    flow("--to", cluster.address)
    assert Path("all").read_text() == "YYY"

    flow("--clean")
    assert sorted(name for name in os.listdir() if name[0] != ".") == ["Makeflow", "source"]


def test_a_local_rule_is_refused_before_anything_runs():
    Path("Makeflow").write_text("out:\n\tLOCAL touch out\n")

    done = workyard("flow", "Makeflow", "--to", "ssh://one/scan", env=os.environ | {"WORKYARD_SSH": "false"})

    assert done.returncode == 2
    assert "need this directory, which is not seen over ssh" in done.stderr
