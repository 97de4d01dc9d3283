"""Packed environments, made by a real micromamba and conda-pack."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.work_queue.packages import conda_variables, specification
from workyard.workqueue import dropin


@pytest.fixture(autouse=True)
def _on_path(monkeypatch):
    paths = [dropin.lay_out() / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    for name, value in (conda_variables() | {"PATH": ":".join(map(str, paths))}).items():
        monkeypatch.setenv(name, value)


def shell(line, status=0):
    done = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def test_a_specification_with_data_runs_here_and_under_stock(cctools):
    shell("git init -q repo; cd repo; echo cloned > f; git add f")
    shell("git -C repo -c user.name=a -c user.email=a commit -m a")
    shell("echo extracted > g; tar czf data.tgz g")
    Path("one.gz").write_bytes(gzip.compress(b"fetched\n"))
    here = Path.cwd()
    http = {
        "FILE": {"type": "file", "compression": "gzip", "url": f"file://{here}/one.gz"},
        "TREE": {"type": "tar", "compression": "gzip", "url": f"file://{here}/data.tgz"},
    }
    Path("spec").write_text(json.dumps(specification() | {"http": http, "git": {"REPO": {"remote": "repo"}}}))
    shell("poncho_package_create spec env.tar.gz")
    command = 'sh -c \'where; cat "$FILE" "$TREE/g" "$REPO/f"\''
    for runner, place in (
        ("poncho_package_run", "our place"),
        (cctools / "bin/poncho_package_run", "stocks"),
    ):
        printed = shell(f"{runner} -e env.tar.gz -u '{place}' -- {command}")
        assert printed.splitlines() == [str(here / place), "fetched", "extracted", "cloned"]


def test_an_environment_by_name_or_directory_and_one_that_stock_packed(cctools):
    channel = specification()["conda"]["channels"][0]
    shell(f"micromamba create -y -n named --override-channels -c {channel} where")
    shell("poncho_package_create named 1.tar.gz && poncho_package_create mamba/envs/named 2.tar.gz")
    offline = "--no-micromamba --conda-executable micromamba"
    shell(f"PATH={cctools}/bin:$PATH poncho_package_create {offline} mamba/envs/named 3.tar.gz")
    for number in "123":
        printed = shell(f"poncho_package_run --environment={number}.tar.gz --unpack-to {number} where")
        assert printed == f"{Path.cwd()}/{number}\n"


@pytest.mark.parametrize(
    ("spec", "said"),
    [({"conda": {"dependences": []}}, "dependences"), ({"git": {"A; id": {"remote": "r"}}}, "git")],
)
def test_a_bad_specification_leaves_the_old_package(spec, said):
    Path("spec").write_text(json.dumps(spec))
    Path("env.tar.gz").write_text("old")
    assert said in shell("poncho_package_create - env.tar.gz < spec", status=1)
    assert sorted(os.listdir()) == ["env.tar.gz", "spec"] and Path("env.tar.gz").read_text() == "old"


def test_the_runner_stands_alone_unpacks_once_and_cleans_up():
    Path("env/bin").mkdir(parents=True)
    Path("env/bin/activate").write_text("export ACTIVE=$#\n")
    Path("env/bin/conda-unpack").write_text(f"#!/bin/sh\necho once >> {Path.cwd()}/unpacked\n")
    shell("chmod +x env/bin/conda-unpack; tar czf env.tgz -C env .; mkdir tmp; head -c 90 env.tgz > torn")
    run = f"env -i PATH=/usr/bin:/bin TMPDIR=tmp {shutil.copy(shutil.which('poncho_package_run'), './copy')}"
    assert "cannot unpack" in shell(f"{run} -e torn -u shared true", status=1)
    assert shell(f"for i in 1 2 3; do {run} -e env.tgz -u shared printenv ACTIVE & done; wait") == "0\n" * 3
    assert Path("unpacked").read_text() == "once\n"
    shell(f"{run} -e env.tgz -- sh -c 'exit 7'", status=7)
    assert os.listdir("tmp") == []
    assert shell(f"echo in | {run} -e env -- sh -c 'cat; echo \"$1\"' sh '$HOME *'") == "in\n$HOME *\n"
