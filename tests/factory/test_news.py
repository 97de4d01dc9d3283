"""What the manager and the doctor tell a user whose factory has not yet brought the workers."""

import pytest

import workyard
from tests.harness import until
from workyard.client.session.connection import Connection
from workyard.model.resources import Resources
from workyard.model.status import Demand, FactoryStatus, RunInfo, Snapshot, TaskCounts, WorkerCounts
from workyard.observe.doctor import diagnose
from workyard.wire.requests import ReportFactory

GPU = Resources(cores=1, gpus=1)


@pytest.mark.parametrize(
    ("connected", "coming", "title"),
    [
        (0, [], "has no job in slurm yet"),
        (0, [(GPU, 2)], "has 2 jobs pending"),
        (1, [(GPU, 2)], "has 2 jobs pending"),
        (1, [(Resources(4), 2)], "No connected worker fits"),
    ],
)
def test_the_doctor_leads_with_the_factory_when_it_will_bring_what_is_missing(connected, coming, title):
    factory = FactoryStatus(
        name="wy", system="slurm", running=connected, pending=2 * len(coming), coming=coming
    )
    snapshot = Snapshot(
        run=RunInfo(name="scan", run="r"),
        at=5,
        tasks=TaskCounts(submitted=9, waiting=9),
        pool=WorkerCounts(connected=connected, joined=connected),
        demand=[Demand(category="fit", size=GPU, waiting=9, unfit="it needs 1 GPU" * connected)],
        factories=[factory],
    )
    assert title in diagnose(snapshot).findings[0].title


def test_the_manager_says_once_that_it_has_no_worker_however_the_reason_changes():
    yard = workyard.Executor(name="scan")
    try:
        with Connection("scan") as manager:

            def report(reason):
                status = FactoryStatus(name="wy", system="slurm", pending=1, pending_reasons={reason: 1})
                return manager.ask(ReportFactory(status), Snapshot)

            report("Priority")
            yard.command("true")
            said = until(lambda: (seen := report("Priority")).notices and seen)
            later = until(lambda: (seen := report("Resources")).at > said.at + 2.5 and seen)
        assert later.notices == said.notices and "pending: Priority" in said.notices[0]
    finally:
        yard.shutdown(cancel_futures=True)
