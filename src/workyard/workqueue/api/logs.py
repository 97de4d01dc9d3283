"""The files that a Work Queue manager writes about its run, in the forms that its graphing tools read."""

import json
import os
import time
from collections.abc import Mapping
from typing import TextIO

from workyard.catalog.record import microseconds
from workyard.model.errors import printable, say
from workyard.model.records import WorkerJoined, WorkerLeft
from workyard.model.units import MB
from workyard.workqueue.api.report import RESULT_NAMES
from workyard.workqueue.api.summary import amounts_of, as_json, with_units
from workyard.workqueue.api.task_request import TaskRequest
from workyard.workqueue.debug_log import debug

STATS_COLUMNS = """
    workers_connected workers_init workers_idle workers_busy workers_able workers_joined workers_removed
    workers_released workers_idled_out workers_blocked workers_fast_aborted workers_lost tasks_waiting
    tasks_on_workers tasks_running tasks_with_results tasks_submitted tasks_dispatched tasks_done
    tasks_failed tasks_cancelled tasks_exhausted_attempts time_send time_receive time_send_good
    time_receive_good time_status_msgs time_internal time_polling time_application time_execute
    time_execute_good time_execute_exhaustion bytes_sent bytes_received bandwidth capacity_tasks
    capacity_cores capacity_memory capacity_disk capacity_instantaneous capacity_weighted manager_load
    total_cores total_memory total_disk committed_cores committed_memory committed_disk max_cores max_memory
    max_disk min_cores min_memory min_disk
""".split()  # noqa: SIM905
_GRAMMAR = """\
# Each record is: microseconds since the epoch, the program's pid, and one of these.
# MANAGER START|END
# WORKER id address CONNECTION
# WORKER id address DISCONNECTION reason
# WORKER id POSITIONAL {resources}
# CATEGORY name MAX|MIN {resources}
# CATEGORY name FIRST mode {resources}
# TASK id WAITING category step {resources}
# TASK id RUNNING address step {resources}
# TASK id WAITING_RETRIEVAL address
# TASK id RETRIEVED|DONE result exit_code {exceeded} {measured}, or TASK id CANCELED
# TRANSFER INPUT|OUTPUT task_id cached MB seconds name

"""
_DEPARTURES = {"lost": "FAILURE", "idled_out": "IDLE_OUT", "fast_aborted": "FAST_ABORT"}
_ROW_INTERVAL_S = 5.0
_FILE_COST_BYTES = 50_000
"""Making a file takes about as long as moving this much."""


def _append(path: str, header: str = "") -> TextIO | None:
    try:
        file = open(path, "a", 1, "utf-8", "backslashreplace")  # noqa: SIM115
        file.write(header)
    except OSError as error:
        say(f"cannot write the log {os.fspath(path)!r}: {error.strerror}")
        return None
    return file


class Logs:
    """A log that cannot be written is reported once and given up, and the run goes on."""

    def __init__(self) -> None:
        self._files: dict[str, TextIO] = {}
        self._next_row_at = 0.0

    @property
    def narrates(self) -> bool:
        return debug.on or "transactions" in self._files

    @property
    def wants_row(self) -> bool:
        return "stats" in self._files and time.monotonic() >= self._next_row_at

    def open_stats(self, path: str) -> bool:
        self._next_row_at = 0.0
        return self._open("stats", path, f"# timestamp {' '.join(STATS_COLUMNS)}\n")

    def open_transactions(self, path: str) -> bool:
        if opened := self._open("transactions", path, _GRAMMAR):
            self.note("MANAGER START")
        return opened

    def open_summaries(self, directory: str) -> bool:
        os.makedirs(directory, exist_ok=True)
        return self._open("summaries", os.path.join(directory, f"wq-{os.getpid()}.summaries"), "")

    def close(self, stats: Mapping[str, float] | None) -> None:
        if stats:
            self.row(stats)
        self.note("MANAGER END")
        while self._files:
            self._files.popitem()[1].close()

    def row(self, stats: Mapping[str, float]) -> None:
        self._next_row_at = time.monotonic() + _ROW_INTERVAL_S
        values = (stats[name.replace("time_execute", "time_workers_execute")] for name in STATS_COLUMNS)
        cells = (f"{value:.6f}" if isinstance(value, float) else str(value) for value in values)
        self._write("stats", f"{microseconds(time.time())} {' '.join(cells)}")

    def note(self, text: str, at: float = 0.0) -> None:
        text = printable(text).replace("\n", "\\n")
        self._write("transactions", f"{microseconds(at or time.time())} {os.getpid()} {text}")
        if debug.on:
            debug.write(text)

    def worker_joined(self, record: WorkerJoined) -> None:
        sizes = amounts_of(record.offer.resources) | {"gpus": None}
        self.note(f"WORKER {record.offer.worker} {record.address} CONNECTION", record.at)
        self.note(f"WORKER {record.offer.worker} POSITIONAL {as_json(sizes)}", record.at)

    def worker_left(self, record: WorkerLeft, address: str) -> None:
        reason = _DEPARTURES.get(record.why, "EXPLICIT")
        self.note(f"WORKER {record.worker} {address} DISCONNECTION {reason}", record.at)

    def waiting(self, order: TaskRequest, at: float) -> None:
        asked = as_json(amounts_of(order.request))
        self.note(
            f"TASK {order.taskid} WAITING {'_'.join(order.category.split())} {_step(order)} {asked}", at
        )

    def running(self, order: TaskRequest) -> None:
        report = order.report
        given = as_json(amounts_of(report.allocation))
        self.note(f"TASK {report.id} RUNNING {report.address} {_step(order)} {given}", report.dispatched_at)

    def retrieved(self, order: TaskRequest) -> None:
        report = order.report
        if report.address:
            self._transfers("INPUT", report.id, report.inputs, report.input_s, report.began_at)
            self.note(f"TASK {report.id} WAITING_RETRIEVAL {report.address}", report.exited_at)
        made = tuple(file for file in report.outputs if file[1])
        self._transfers("OUTPUT", report.id, made, report.output_s, report.ended_at)
        self.ended("RETRIEVED", order, report.ended_at)

    def ended(self, word: str, order: TaskRequest, at: float = 0.0) -> None:
        report = order.report
        measured = with_units(report.measured())
        for way, files, took_s in (
            ("input", report.inputs, report.input_s),
            ("output", report.outputs, report.output_s),
        ):
            measured[f"wq_{way}_size"] = [sum(size for _, size, _ in files) / MB, "MB"]
            measured[f"wq_{way}_time"] = [round(took_s, 6), "s"]
        ending = f"{RESULT_NAMES[report.result]} {report.return_status} {as_json(report.exceeded())}"
        self.note(f"TASK {report.id} {word} {ending} {json.dumps(measured, separators=(',', ':'))}", at)

    def summarize(self, order: TaskRequest) -> None:
        report = order.report
        names = {"taskid": str(report.id), "category": order.category, "command": order.command_line}
        line = json.dumps(names | {"exit_status": report.return_status} | with_units(report.measured()))
        self._write("summaries", line)
        if order.monitor_directory:
            os.makedirs(order.monitor_directory, exist_ok=True)
            if file := _append(os.path.join(order.monitor_directory, "cctools-monitor.summary"), line + "\n"):
                file.close()

    def _transfers(
        self, way: str, task_id: int, files: tuple[tuple[bytes, int, bool], ...], took_s: float, at: float
    ) -> None:
        """A task's files travel together, so each gets a share of the time by its size."""
        whole = sum(size + _FILE_COST_BYTES for _, size, _ in files)
        for name, size, cached in files:
            share_s = took_s * (size + _FILE_COST_BYTES) / whole
            self.note(
                f"TRANSFER {way} {task_id} {int(cached)} {size / MB:.6f} {share_s:.6f} {os.fsdecode(name)}",
                at,
            )

    def _open(self, kind: str, path: str, header: str) -> bool:
        if file := _append(path, header):
            if kind in self._files:
                self._files[kind].close()
            self._files[kind] = file
        return file is not None

    def _write(self, kind: str, line: str) -> None:
        if file := self._files.get(kind):
            try:
                file.write(line + "\n")
            except OSError as error:
                say(f"gave up on the log {file.name!r}: {error.strerror}")
                del self._files[kind]


def _step(order: TaskRequest) -> str:
    return "MAX_RESOURCES" if order.report.exhausted_attempts else "FIRST_RESOURCES"
