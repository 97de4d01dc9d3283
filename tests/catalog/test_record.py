import json
from pathlib import Path

from workyard.catalog import dialect
from workyard.catalog.reading import snapshot_of
from workyard.catalog.record import manager_record, public_record
from workyard.model import status
from workyard.model.resources import Resources

SAMPLE = json.loads((Path(__file__).parent.parent / "doctor/records/phytooracle-7.4.2.json").read_text())


def snapshot(**changes):
    tasks = status.TaskCounts(
        submitted=20, waiting=8, on_workers=2, running=2, succeeded=7, failed=3, dispatched=12,
        failed_by_cause={"exit": 3}, run_s=36000, good_run_s=27000, core_s=72000, wasted_core_s=18000,
    )  # fmt: skip
    size = Resources(2, 1000, 800_000, 0)
    fields = {
        "run": status.RunInfo(name="scan", run="r", port=9123, addresses=["127.0.0.1"], started_at=1000),
        "at": 1100,
        "tasks": tasks,
        "pool": status.WorkerCounts(
            connected=2,
            busy=1,
            joined=3,
            lost=1,
            in_use=Resources(4),
            smallest=Resources(4),
            largest=Resources(8),
        ),
        "categories": [
            status.CategoryStatus(name="fit", tasks=tasks, request=Resources(2), first_allocation=size)
        ],
        "demand": [status.Demand(category="fit", size=size, waiting=8, on_workers=2)],
        "times": status.ManagerTimes(send_s=1, receive_s=1, status_s=1, internal_s=2, polling_s=95),
    }
    return status.Snapshot(**fields | changes)


def test_the_record_has_every_key_of_a_stock_one():
    record = manager_record(snapshot())
    assert set(SAMPLE) - set(record) == {"address", "lastheardfrom"}
    assert set(SAMPLE["categories"][1]) <= set(record["categories"][0])


def test_values_are_true_where_stocks_mislead():
    record = manager_record(snapshot())
    buckets = ("send", "receive", "status_msgs", "internal", "polling", "application")

    assert sum(record[f"time_{bucket}"] for bucket in buckets) == 100 * 10**6
    assert (record["tasks_done"], record["tasks_complete"], record["tasks_failed"]) == (10, 7, 3)
    assert (record["cores_smallest"], record["cores_largest"], record["tasks_total_cores"]) == (4, 8, 20)
    assert (record["core_hours"], record["core_hours_wasted"], record["manager_load"]) == (20, 5, 0.05)
    assert (record["capacity_tasks"], record["capacity_cores"]) == (9000, 18000)
    assert record["capacity_disk"] == 2**31 - 1


def test_categories_add_up_however_many_there_are():
    tasks = status.TaskCounts(submitted=3, waiting=1, succeeded=1, failed=1, failed_by_cause={"exit": 1})
    categories = [status.CategoryStatus(name=f"c{n}", tasks=tasks) for n in range(5000)]
    record = manager_record(snapshot(categories=categories))

    assert len(dialect.dumps(record)) < dialect.MAX_RECORD_BYTES / 4
    assert sum(category["tasks_done"] for category in record["categories"]) == 10_000
    assert sum(category["tasks_failed_by_cause"]["exit"] for category in record["categories"]) == 5000


def test_commands_and_messages_are_not_published():
    template = "curl -H 'Token: hush' {}"
    group = status.FailureGroup(category=template, cause="exit", summary="hush", message="hush", example=1)
    private = snapshot(
        categories=[status.CategoryStatus(name=template)],
        demand=[status.Demand(category=template, size=Resources(1), unfit="hush")],
        failures=[group],
        notices=["hush"],
    )
    assert b"hush" not in dialect.dumps(public_record(private))


def test_the_last_record_has_no_worker_and_no_running_task():
    record = manager_record(status.after_the_end(snapshot()))
    assert (record["workers"], record["workers_released"], record["workers_removed"]) == (0, 2, 3)
    assert (record["tasks_running"], record["tasks_waiting"], record["tasks_total_cores"]) == (0, 10, 0)
    assert record["categories"][0]["tasks_waiting"] == 10


def test_a_record_reads_back_as_the_same_counts():
    original = snapshot()
    read = snapshot_of(dialect.loads(dialect.dumps(manager_record(original))))
    assert (read.tasks, read.pool, read.times) == (original.tasks, original.pool, original.times)
    assert read.categories[0].tasks == original.tasks
