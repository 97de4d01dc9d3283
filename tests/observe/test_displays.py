"""top, the notebook display, and the estimates and history behind them."""

import asyncio
import itertools
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from textual.widgets import DataTable, Static

import workyard
from tests.harness import until
from workyard.journal.directory import RunDirectory
from workyard.journal.format import HEADER, encode
from workyard.model.offer import Offer
from workyard.model.records import Began, Sampled, WorkerJoined, WorkerLeft
from workyard.model.resources import Resources
from workyard.model.status import RunInfo, Snapshot
from workyard.observe.history import RunHistory
from workyard.observe.runs import open_run
from workyard.observe.top import Top
from workyard.observe.watch import RunWatch


def test_top_follows_a_live_run_to_its_end(live):
    async def watch(run):
        app = Top(RunWatch(run))
        async with app.run_test(size=(120, 40)) as pilot:

            async def showing(text):
                while text not in str(app.query_one("#overview", Static).render()):
                    await pilot.pause(0.05)

            await showing("1 running, 2 waiting")
            await pilot.press("t")
            assert "echo begun a" in str(app.query_one("#tasks DataTable", DataTable).get_row_at(0))
            Path("go").touch()
            await showing("live (finished): 3 of 3 tasks ended")
            await pilot.press("q")
        assert app.return_code == 0

    with open_run("live") as run:
        asyncio.run(watch(run))


def test_the_notebook_display_follows_an_executor(monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(Path.cwd()))
    shown = []
    shell = InteractiveShell.instance()
    monkeypatch.setattr(shell.display_pub, "publish", lambda data, **rest: shown.append((data, rest)))
    try:
        with workyard.Executor(local_cores=1) as yard:
            workyard.progress(yard)
            yard.submit(int, "<b>")
            until(lambda: "1 failed" in shown[-1][0]["text/plain"])
            yard.submit(int, "1")
    finally:
        InteractiveShell.clear_instance()
    page, options = shown[-1]
    assert options["update"] and options["transient"] == shown[0][1]["transient"]
    assert "(finished): 2 of 2 tasks ended" in page["text/html"]
    assert "&lt;b&gt;" in page["text/html"] and "'<b>'" not in page["text/html"]


def test_a_long_history_stays_small_and_knows_how_workers_left():
    directory, run = RunDirectory(Path()), RunInfo(name="r", run="r")
    records = [WorkerJoined(0, Offer(worker=name, host="h", resources=Resources(1)), "") for name in "ab"]
    records += [WorkerLeft(1, "a", "evicted"), *(Sampled(at, 0, 0, at, 0, 1, 1, 1) for at in range(20_000))]
    directory.journal.write_bytes(HEADER + b"".join(map(encode, [*records, Began(30_000, run)])))
    history = RunHistory(directory)
    history.catch_up(Snapshot(run=run, at=0))
    times = [sample.at for sample in history.samples]
    assert (times[0], times[-1]) == (0, 19_999) and 300 <= len(times) <= 600
    assert max(later - earlier for earlier, later in itertools.pairwise(times)) < 200
    assert [sample.workers for sample in history.samples[-2:]] == [1, 0]
    assert [(stay.left_at, stay.why) for stay in history.stays] == [(1, "evicted"), (19_999, "manager_ended")]


def test_the_total_includes_what_a_map_has_yet_to_submit():
    with workyard.Executor(local_cores=1) as yard:
        for done, _ in enumerate(yard.map(abs, range(300), buffersize=50)):
            if done % 100 == 10:
                until(lambda: (now := yard.status()).tasks.submitted + now.tasks_left == 300, timeout_s=20)
        assert yard.status().tasks_left == 0
