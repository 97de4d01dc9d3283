"""Bring a result's blobs and outputs here, several results at a time, and put the outputs in place."""

import functools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from workyard.blobs import publish
from workyard.client.remote.task_paths import TaskFiles
from workyard.client.remote.transfers import Transfers
from workyard.model.errors import WorkyardError
from workyard.model.result import Result, blobs_of
from workyard.model.task import Output
from workyard.system.process_limit import start_thread, threads_to_spare

_AT_ONCE = 32


@dataclass(slots=True)
class Drafts:
    """What has come of a task's files, under temporary names."""

    outputs: list[tuple[Output, bytes]] = field(default_factory=list)
    """Only those that differ from what is at their destinations."""
    unlisted: bytes = b""

    def discard(self) -> None:
        publish.clear([*(draft for _, draft in self.outputs), *filter(None, [self.unlisted])])


Publish = Callable[[TaskFiles, Drafts, Result], list[str]]
"""Moves the drafts into place, and gives notices for the user."""


def publish_outputs(drafts: Drafts) -> list[str]:
    # A directory goes before the outputs that are inside it.
    outputs = sorted(drafts.outputs, key=lambda pair: len(pair[0].path))
    for output, draft in outputs:
        publish.check_fit(draft, publish.resolve(output.path))
    return [
        publish.say_kept(output.path, kept)
        for output, draft in outputs
        if (kept := publish.publish(draft, publish.resolve(output.path), merge=False))
    ]


def say_why_not(host: str, error: OSError | WorkyardError) -> str:
    why = publish.describe(error) if isinstance(error, OSError) else error.args[0]
    return f"cannot bring a result or output from {host}: {why}"


class Downloads:
    """They outlast a link."""

    def __init__(self, transfers: Transfers) -> None:
        self._transfers = transfers
        self._begun: dict[tuple[int, int], Future[Drafts]] = {}
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def begin(self, result: Result, files: TaskFiles | None) -> Future[Drafts]:
        """Unless it has been begun."""
        if (key := (result.id, result.attempt)) not in self._begun:
            self._begun[key] = Future()
            self._jobs.put(functools.partial(self._download, result, files, self._begun[key]))
            if len(self._threads) < min(len(self._begun), threads_to_spare(_AT_ONCE)):
                self._threads.append(start_thread(self._do_jobs, "workyard-ssh-download"))
        return self._begun[key]

    def forget(self, result: Result) -> None:
        self._begun.pop((result.id, result.attempt), None)

    def close(self) -> None:
        """After `transfers` is closed."""
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()
        for download in list(self._begun.values()):
            if download.done() and not download.exception():
                download.result().discard()

    def _do_jobs(self) -> None:
        while job := self._jobs.get():
            job()

    def _download(self, result: Result, files: TaskFiles | None, download: Future[Drafts]) -> None:
        drafts = Drafts()
        try:
            for blob in blobs_of(result):
                self._transfers.store.path(blob)
            if files:
                self._download_files(result, files, drafts)
        except Exception as error:
            drafts.discard()
            download.set_exception(error)
        else:
            download.set_result(drafts)

    def _download_files(self, result: Result, files: TaskFiles, drafts: Drafts) -> None:
        transfers, is_reused = self._transfers, result.detail and result.detail.reused
        for output, far_path in files.outputs:
            # An output inside another is drafted beside that one, which may be about to be replaced.
            paths = [one.path for one, _ in files.outputs if (output.path + b"/").startswith(one.path + b"/")]
            beside = publish.resolve(min(paths, key=len))
            unless = transfers.contents.stamp_or_absent(output.path).digest if is_reused else b""
            drafts.outputs.append((output, publish.new_draft(beside, transfers.store.root, "ssh", result.id)))
            if not transfers.fetch_tree(far_path, drafts.outputs[-1][1], unless):
                drafts.outputs.pop()
        if files.unlisted and (drafts.outputs or not is_reused) and transfers.exists(files.unlisted):
            drafts.unlisted = publish.new_draft(None, transfers.store.root, "ssh", result.id)
            transfers.fetch_tree(files.unlisted, drafts.unlisted, b"")
