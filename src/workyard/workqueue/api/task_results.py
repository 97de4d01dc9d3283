"""The read-only properties of a Task. Times are microseconds, and timestamps count from the epoch."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from workyard.catalog.record import microseconds
from workyard.workqueue.api.report import RESULT_NAMES, SubmissionReport
from workyard.workqueue.api.summary import Summary, amounts_of
from workyard.workqueue.api.task_request import TaskRequest


def _held(path: str) -> Any:
    return property(attrgetter(f"_task.{path}"))


def _derived(read: Callable[[SubmissionReport], Any]) -> Any:
    return property(lambda task: read(task._task.report))


def _time(name: str) -> Any:
    return _derived(lambda report: microseconds(getattr(report, name)))


def _bytes_in(*fields: str) -> Any:
    return _derived(lambda report: sum(size for field in fields for _, size, _ in getattr(report, field)))


class TaskResults:
    _task: TaskRequest

    id = _held("report.id")
    tag = _held("tag")
    category = _held("category")
    command = _held("command_line")
    priority = _held("priority")
    algorithm = _held("algorithm")

    result = _held("report.result")
    result_str = _derived(lambda report: RESULT_NAMES[report.result])
    return_status = _held("report.return_status")
    output = _held("report.output")
    std_output = _held("report.output")
    hostname = _held("report.hostname")
    host = _held("report.address")
    total_submissions = _held("report.starts")
    exhausted_attempts = _held("report.exhausted_attempts")

    submit_time = _time("submitted_at")
    send_input_start = _time("sending_at")
    send_input_finish = execute_cmd_start = _time("began_at")
    execute_cmd_finish = receive_output_start = _time("exited_at")
    receive_output_finish = finish_time = _time("ended_at")
    cmd_execution_time = _time("run_s")
    total_cmd_execution_time = _time("total_run_s")
    total_cmd_exhausted_execute_time = _time("exhausted_run_s")
    total_transfer_time = _time("transfer_s")
    app_delay = _derived(lambda _: 0)

    total_bytes_sent = _bytes_in("inputs")
    total_bytes_received = _bytes_in("outputs")
    total_bytes_transferred = _bytes_in("inputs", "outputs")

    resources_allocated = _derived(lambda report: Summary(amounts_of(report.allocation)))
    limits_exceeded = _derived(lambda report: Summary(broken) if (broken := report.exceeded()) else None)

    @property
    def resources_requested(self) -> Summary:
        order = self._task
        limits = {"wall_time": order.timeout_s, "start": order.not_before or None, "end": order.deadline}
        return Summary(amounts_of(order.request) | limits)

    @property
    def resources_measured(self) -> Summary:
        report = self._task.report
        summary = Summary(report.measured())
        if report.ended_at:
            broken = report.exceeded()
            summary.exit_status, summary.exit_type = report.return_status, "limits" if broken else "normal"
            summary.limits_exceeded = Summary(broken) if broken else None
        return summary
