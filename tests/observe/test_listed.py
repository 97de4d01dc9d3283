"""Runs that are known through a catalog."""

# ruff: noqa: F401, F811 (the fixtures are the catalog tests' own)

import time
from pathlib import Path

from tests.catalog.conftest import NAME, RECORD, catalog, reported, start_catalog
from tests.harness import until
from workyard.catalog.dialect import key_of
from workyard.observe import listed
from workyard.observe.runs import open_run
from workyard.observe.watch import RunWatch


def test_a_watched_record_has_its_history_and_its_age_and_then_is_gone(reported, monkeypatch):
    monkeypatch.setattr(listed, "_FRESH_S", 0)
    run = open_run(NAME, reported.address)
    picture = RunWatch(run).picture()
    assert [sample.succeeded for sample in picture.samples] == [3, 63]
    assert picture.overview.state == "listed" and dict(picture.overview.facts)["Record"].endswith(" s ago")

    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 200)
        picture = RunWatch(run).picture()
    assert picture.overview.state == picture.doctor.findings[0].rule == "overdue"

    reported.send(RECORD | {"tasks_running": 2, "lifetime": 0.01})
    until(lambda: not reported.records())
    picture = RunWatch(run).picture()
    assert picture.overview.state == picture.doctor.findings[0].rule == "gone"
    assert ">gone<" in reported.get(f"/detail/{key_of(run.record)}")[1]


def test_a_run_is_listed_once_beside_another_users_of_its_name(catalog, processes, cli, monkeypatch):
    monkeypatch.setenv("CATALOG_HOST", catalog.address)
    processes.workyard("run", "--name", "café", "--local-cores", 1, "true", ":::", 1).wait()
    until(lambda: any("endtime" in record for record in catalog.records()))
    catalog.send(RECORD | {"project": "café", "working_dir": str(Path.cwd())})
    until(lambda: len(catalog.records()) == 2)
    rows = cli("status", "--json")
    assert [(row["name"], row["state"]) for row in rows] == [("café", "finished"), ("café", "listed")]
