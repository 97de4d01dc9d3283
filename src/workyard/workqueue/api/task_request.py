"""What a Task holds as `_task`: what the program asked for, and the report of its last submission."""

import copy
import os
from typing import Any

from workyard.blobs.store import BlobStore
from workyard.client.session.session import Session
from workyard.model.resources import Request
from workyard.model.result import Result
from workyard.model.task import STOCK_OPTIONS, Extra, Place, Spec
from workyard.workqueue.api.files import TaskFiles
from workyard.workqueue.api.report import SubmissionReport


class TaskRequest:
    tag: str | None = None
    category = "default"
    priority = 0.0
    algorithm = 0
    request = Request()
    features: tuple[str, ...] = ()
    env: tuple[tuple[bytes, bytes | None], ...] = ()
    max_attempts = 0
    timeout_s: float | None = None
    expected_s = 0.0
    not_before = 0.0
    deadline: float | None = None
    coprocess = ""
    monitor_directory: str | None = None
    files: TaskFiles | None = None
    report = SubmissionReport(0, "", 0.0)

    def __init__(self, command: str) -> None:
        self.command_line = command

    @property
    def taskid(self) -> int:
        return self.report.id

    @property
    def try_count(self) -> int:
        return self.report.starts

    def declared(self) -> TaskFiles:
        self.files = self.files or TaskFiles()
        return self.files

    def clone(self) -> "TaskRequest":
        duplicate = copy.copy(self)
        duplicate.files, duplicate.report = TaskFiles(self.files), TaskRequest.report
        return duplicate

    def shape(self) -> tuple[object, ...]:
        """Equal for orders whose `template` is equal."""
        limits = (self.max_attempts, self.timeout_s, self.expected_s)
        return self.category, self.request, self.features, self.env, self.coprocess, limits

    def template(self, session: Session) -> Spec:
        needs = (f"wq_worker_coprocess:{self.coprocess}",) if self.coprocess else ()
        return Spec(
            id=0,
            category=self.category,
            category_is_chosen=True,
            request=self.request,
            features=(*self.features, *needs),
            env=dict(self.env),
            place=Place.SANDBOX,
            timeout_s=self.timeout_s,
            expected_s=self.expected_s,
            max_attempts=self.max_attempts,
            whole_worker=True,
            coprocess=self.coprocess,
            **STOCK_OPTIONS,
        )

    def work(self, session: Session) -> tuple[bytes, Extra | None]:
        """The task's body, and the rest of what is its own."""
        extra = None
        if self.files or self.tag or self.not_before or self.deadline:
            label = (self.tag or "").encode(errors="backslashreplace").decode()
            extra = Extra(label=label, not_before=self.not_before, deadline=self.deadline)
            if self.files:
                extra.inputs, extra.outputs = self.files.resolve(session.spool.keep)
        return os.fsencode(self.command_line), extra

    def value_of(self, result: Result, store: BlobStore) -> Any:
        """Called while the result's blobs are still there."""
