"""Rules on a worker that sees the workflow's directory."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.flow.helpers import flow, ran, rule, write
from workyard.blobs import archive
from workyard.blobs.digests import DigestCache, look
from workyard.model.data import LINK_LIMIT
from workyard.model.errors import WorkyardError
from workyard.model.task import Input
from workyard.worker.machine import disk
from workyard.worker.task.linked_inputs import LinkedInputs, visible_blobs


def sparse(name, size=LINK_LIMIT + 1):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("head")
    os.truncate(name, size)


@pytest.fixture
def remote(processes):
    def run(*words, **options):
        worker = processes.workyard("worker", "shared", "--cores", 2, cwd="/")
        done = flow("--name", "shared", *words, **options)
        worker.terminate()
        worker.wait()
        return done

    return run


def test_large_inputs_are_linked_and_a_change_is_noticed(remote):
    sparse("huge", 100 << 30)
    sparse("index/large")
    for number in range(1000):  # So many that their entries are packed.
        Path(f"index/{number}").write_text("small")
    scratch = "test -L {0} && head -c4 {0} > tmp && mv tmp {1}"
    write(
        rule("a", "huge", command=scratch.format("huge", "a")),
        rule("b", "index", command="test ! -L index/7 && " + scratch.format("index/large", "b")),
        rule("c", "index/large", command="tar chf c index/large"),
        rule("d", "huge", command="head -c1 huge > d && mv huge moved"),
    )
    said = remote("--link-inputs").stderr
    assert (Path("a").read_text(), Path("b").read_text(), sorted(ran())) == ("head", "head", list("abcd"))
    assert "runs again" not in said
    assert os.path.samefile("moved", "huge")

    os.chmod("index/large", 0o600)
    assert "0 of 4" in flow("-n").stderr
    with open("index/large", "r+") as file:
        file.write("edit")
    assert [line[:6] for line in flow("-n").stdout.splitlines()] == ["rule 1", "rule 2"]


def test_by_default_the_users_large_input_is_a_file_of_the_rules_own(remote):
    for name in ("data/large", "big", "guarded"):
        sparse(name)
    os.chmod("guarded", 0o444)
    write(
        rule("a", "data", command="cp -r data work; echo >> work/large; wc -c < work/large > a; rm -r work"),
        rule("b", "big", command="md5sum big; stat -c %s big > b"),
        rule("c", "guarded", command="cp -a guarded work; chmod u+w work; echo edit > work; mv work c"),
    )
    remote()
    assert [Path(name).read_text() for name in "abc"] == [
        f"{LINK_LIMIT + 2}\n",
        f"{LINK_LIMIT + 1}\n",
        "edit\n",
    ]
    assert {os.path.getsize(name) for name in ("data/large", "big", "guarded")} == {LINK_LIMIT + 1}
    assert sorted(ran()) == list("abc")


def test_an_input_too_large_to_copy_says_what_to_do():
    sparse("huge", 2 * shutil.disk_usage(tempfile.gettempdir()).total)
    write(rule("a", "huge", command="head -c4 huge > a"))
    assert "Give --link-inputs or --in-place" in flow("--sandbox", status=1).stderr


def large_input():
    sparse("large")
    path = os.path.abspath(b"large")
    entries = DigestCache(b"scratch").packed(path, None, look(path), LINK_LIMIT).entries
    return Input(b"large", path, entries=entries), entries[0].data


@pytest.mark.parametrize(("owned", "writable"), [(False, False), (False, True), (True, False)])
def test_only_a_file_that_the_rule_cannot_change_is_linked_by_default(monkeypatch, owned, writable):
    given, blob = large_input()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + (not owned))
    monkeypatch.setattr(os, "access", lambda _, mode: writable or mode != os.W_OK)
    assert LinkedInputs(os.path.abspath(b"links")).add(given, b"", blob, b"./placed", 0o644, False)
    assert os.path.islink("placed") == (not owned and not writable)


def test_an_input_that_changes_while_it_is_copied_is_refused(monkeypatch):
    given, blob = large_input()
    monkeypatch.setattr(disk, "copy_file", lambda *_: os.truncate("large", 1))
    with pytest.raises(WorkyardError, match="large' changed while it was copied"):
        LinkedInputs(b"links").add(given, b"", blob, b"./placed", 0o644, False)


AS_WITH_COPIES = [
    "tar cf - @/large | wc -c",
    "stat -c %s @/large",
    "find @ -type f | sort",
    "cp -a @/large copy; echo $(find copy -type f); rm copy",
    "mv @/large moved; stat -c %F moved; rm moved",
    "gzip -1 @/large && rm @/large.gz && seq 20000",
    "head -c1 @/large; sleep 0.2; tar cf - @ | wc -c",
    "tar czf t.tgz @; head -c1 @/large; tar tvf t.tgz | cut -c1",
]


def test_a_rule_that_may_have_taken_a_link_for_its_file_runs_again_with_a_copy(remote, tmp_path):
    rules, expected = [], {}
    for number, command in enumerate(AS_WITH_COPIES):
        name, command = f"d{number}", command.replace("@", f"d{number}").replace("t.tgz", f"{number}.tgz")
        sparse(f"{name}/large")
        expected[f"{name}.out"] = subprocess.check_output(command, shell=True, text=True)
        Path(f"{number}.tgz").unlink(missing_ok=True)
        sparse(f"{name}/large")
        rules.append(rule(f"{name}.out", name, command=f"({command}) | tee {name}.out"))
    sparse("large")
    direct = str(tmp_path / "direct")
    rules.append({"command": f"stat -c %s large >> {direct}", "inputs": ["large"], "outputs": [direct]})
    write(*rules)
    assert "a rule runs again with a copy of" in remote("--link-inputs", "--shared-fs", tmp_path).stderr
    assert {name: Path(name).read_text() for name in expected} == expected
    assert Path(direct).read_text() == f"{LINK_LIMIT + 1}\n"


def test_a_rule_that_writes_through_a_link_fails_and_is_not_tried_again():
    for name in ("one", "two"):
        sparse(name)
    write(
        rule("a", "one", command="echo >> one; touch a"),
        rule("b", "two", command="echo >> two; sleep 60", resources={"wall-time": 1}),
    )
    said = flow("--sandbox", "--link-inputs", "--retries", 2, status=1).stderr
    assert (sorted(ran()), os.path.exists("a")) == (["a", "b"], False)
    assert "2 rules of default failed" in said
    assert "' changed while it ran" in said
    size = os.path.getsize("one")
    flow("a", "--sandbox", "--copy-inputs")
    assert os.path.getsize("one") == size


def test_a_linked_intermediate_that_is_made_again_alike_reruns_nothing():
    write(
        rule("a", command=f"truncate -s {LINK_LIMIT + 1} a"),
        rule("b", "a", command="test -L a && head -c1 a > b"),
    )
    flow("--sandbox", "--link-inputs")
    os.remove("a")
    flow("a")
    assert "0 of 2" in flow("-n").stderr


def test_only_the_managers_own_file_is_linked(monkeypatch):
    sparse("large")
    path, contents = os.path.abspath(b"large"), DigestCache(b"scratch")
    monkeypatch.delattr(archive, "describe_file")  # Nothing may be hashed.
    packed = contents.packed(path, None, look(path), LINK_LIMIT)
    assert contents.stamp(path, known=packed.digests, hash_limit=LINK_LIMIT).digest
    given = Input(b"large", path, entries=packed.entries)
    assert len(visible_blobs([given], None)) == 1
    os.utime("large", (0, 0))
    assert not visible_blobs([given], None)


def test_files_above_the_directory_and_rules_in_place(remote, tmp_path, monkeypatch):
    sparse("data/large")
    Path("top/project").mkdir(parents=True)
    Path("top/near").write_text("near")
    monkeypatch.chdir("top/project")
    os.mkdir("../results")
    rules = [
        rule("a", "../near", "../../data/large", command="(cat ../near; head -c4 ../../data/large) > a"),
        rule("../results/b", "a", command="cp a ../results/b"),
        rule("c", command="ls -A .. > c"),
        rule("../results/d", command="touch ../results/d ../results/d.index"),
    ]
    write(*rules)
    assert "thrown away: '../results/d.index'" in remote(status=1).stderr
    assert (Path("../results/b").read_text(), Path("c").read_text()) == ("nearhead", "sandbox\n")
    ran()
    write(*rules, rule("where", str(tmp_path / "top/near"), command="pwd > where"))
    remote("--in-place")
    assert sorted(ran()) == ["../results/d", "where"]
    assert Path("where").read_text() == f"{os.getcwd()}\n"
