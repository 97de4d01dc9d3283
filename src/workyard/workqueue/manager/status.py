"""Answers to `work_queue_status HOST PORT`, and to the same requests by HTTP."""

from workyard.catalog import dialect, record
from workyard.manager.status.monitor import RunMonitor
from workyard.model.status import RunInfo, TaskState
from workyard.workqueue import listings
from workyard.workqueue.wire.reports import StatusRequest

_TASK_LIMIT = 20_000
"""Listing a million would hold up the run."""
_ALIASES = {
    b"queue": b"queue_status",
    b"categories": b"wable_status",
    b"tasks": b"task_status",
    b"workers": b"worker_status",
}
_HEADER = b"HTTP/1.1 %s\r\nConnection: close\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n"


def name(info: RunInfo) -> bytes:
    return dialect.to_ascii(info.name).encode() + b"\n"


def answer(monitor: RunMonitor, request: StatusRequest) -> bytes:
    records = _records(monitor, _ALIASES.get(request.topic, request.topic))
    body = b"" if records is None else dialect.dumps(records) + b"\n"
    if not request.http:
        return body
    if not request.topic:
        body = b"".join(b'<p><a href="/%s">%s</a></p>\n' % (alias, alias) for alias in _ALIASES)
    kind = b"text/plain" if request.topic else b"text/html"
    return _HEADER % (b"200 OK" if body else b"404 Not Found", kind, len(body)) + body


def _records(monitor: RunMonitor, topic: bytes) -> list[dialect.Record] | None:
    if topic in (b"queue_status", b"resources_status"):
        return [record.manager_record(monitor.snapshot())]
    if topic == b"wable_status":
        return record.category_records(monitor.snapshot())
    if topic not in (b"task_status", b"worker_status"):
        return None
    of_workers = topic == b"worker_status"
    state: TaskState | None = "running" if of_workers else None
    tasks = monitor.list_tasks(state, _TASK_LIMIT)
    listing = listings.worker_records if of_workers else listings.task_records
    return listing(monitor.snapshot(), tasks)
