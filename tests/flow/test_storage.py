"""Makeflow's flags that delete intermediate files, and what it prints when it starts again."""

import json
import os
from pathlib import Path

from tests.flow.helpers import ran, rule, write
from tests.flow.test_dropin import dropin


def listing():
    return [name for name in sorted(os.listdir()) if not name.startswith((".", "w"))]


def deletions(printed):
    return sorted(line for line in printed.splitlines() if line.startswith(("deleted", "warning")))


def test_collection_keeps_sources_results_and_what_a_failed_rule_reads():
    Path("source").touch()
    Path("w").write_text(
        "MAKEFLOW_OUTPUTS=wanted\n"
        "a wanted: source\n\tmkdir a; touch a/f wanted\n"
        "b side: a wanted\n\ttouch b side\n"
        "c: b\n\ttest ! -e a && touch c\n"
        "d: c\n\ttest -e go && touch d\n"
    )
    assert deletions(dropin("makeflow -gref_cnt -r 0 w", status=1)) == ["deleted a", "deleted b"]
    assert listing() == ["c", "makeflow.failed.3", "side", "source"] and Path("wanted").exists()


def test_on_demand_deletes_only_when_short():
    write(rule("a"), rule("b", "a"))
    assert deletions(dropin("makeflow --json w.json -g on_demand -G 1000 --gc-size 1")) == []
    assert deletions(dropin("makeflow --json w.json -g on_demand --gc-size 900T")) == ["deleted a"]


def test_a_limit_holds_back_rules_and_is_refused_if_too_small():
    text = "".join(
        f".SIZE big{n} 5M\n.SIZE small{n} 1M\n"
        f"big{n}:\n\ttouch big{n}\nsmall{n}: big{n}\n\techo big* > small{n}\n"
        for n in range(3)
    )
    Path("w").write_text(text)
    dropin("makeflow w --storage-print w.sizes")
    assert Path("w.sizes").read_text().endswith(f"Peak\t{8 << 20}\n")
    dropin("makeflow w --storage-limit 7M", status=1)
    assert listing() == []
    Path("w.argv").write_text(json.dumps({"storage-limit": "8M", "local-cores": 3, "retry": None}))
    dropin("makeflow --storage-limit 1 --argv w.argv w")
    assert [Path(name).read_text() for name in listing()] == ["big0\n", "big1\n", "big2\n"]


def test_a_restart_names_what_it_replaces_and_loses_no_edit():
    write(rule("a"), rule("b", "a"), rule("c", "b"), {"command": "true", "output": ["misspelt"]})
    assert deletions(dropin("makeflow --json w.json")) == []
    ran(), os.remove("a"), Path("c").write_text("mine")
    assert deletions(dropin("makeflow --json w.json")) == [
        "deleted a",
        "deleted b",
        "warning: a was previously created by makeflow, but someone else deleted it!",
        "warning: c was previously created by makeflow, but someone else modified it!",
    ]
    assert ran() == ["a", "b", "c"]
    assert [path.read_text() for path in Path(".workyard-replaced").iterdir()] == ["mine"]


def test_a_collected_file_is_made_again_only_for_a_rule_that_must_run():
    write(rule("a"), rule("b", "a"), rule("x"), rule("y", "x"))
    dropin("makeflow --json w.json -g all")
    assert len(ran()) == 4
    dropin("makeflow --json w.json")
    assert ran() == []
    os.remove("b")
    dropin("makeflow --json w.json -g all")
    assert ran() == ["a", "b"] and listing() == ["b", "y"]
