"""Snakemake's executor interface. Every start of Snakemake imports this, so the client is imported late."""

import ast
import contextlib
import os
import queue
import re
import shlex
import sys
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from workyard.model.errors import BadInput, WorkyardError

if TYPE_CHECKING:
    from workyard.client.session.handle import TaskHandle

_OLDEST = (9, 27)
_WORD = re.compile(
    r"""(?P<literal> '(?:[^'\\\n]|\\.)*' | "(?:[^"\\\n]|\\.)*" ) (?=\s|$) | (?: '[^']*' | "[^"]*" | \S )+""",
    re.VERBOSE,
)


def split_arguments(line: str) -> list[str]:
    """Snakemake quotes text with `repr`, which a shell would misread, and paths as for a shell."""
    return [
        ast.literal_eval(word[0]) if word["literal"] else shlex.split(word[0])[0]
        for word in _WORD.finditer(line)
    ]


def _check_version() -> None:
    """Workyard may have been installed without its extra, beside any Snakemake."""
    from snakemake import __version__

    if tuple(map(int, re.findall(r"\d+", __version__))) < _OLDEST:
        raise WorkflowError(
            "workyard: this needs Snakemake {}.{} or newer, and it is {}".format(*_OLDEST, __version__)
        )


@contextlib.contextmanager
def _as_workflow_error() -> Iterator[None]:
    """Snakemake prints a traceback for any other."""
    try:
        yield
    except WorkyardError as error:
        raise WorkflowError(f"workyard: {error}") from None


class Executor(RemoteExecutor):  # type: ignore[misc]
    def __init__(self, workflow: Any, logger: Any) -> None:
        _check_version()
        from workyard.snakemake.needs import Needs
        from workyard.snakemake.pool import Pool

        if workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("workyard: --immediate-submit cannot be used, since jobs end with Snakemake")
        self._ended: queue.SimpleQueue[list[TaskHandle]] = queue.SimpleQueue()
        self._needs = Needs(logger.warning)
        self._logs = os.path.abspath(os.path.expanduser(workflow.executor_settings.logdir))
        self._run = os.urandom(4).hex()
        with _as_workflow_error():
            self._pool = Pool(workflow, f"snakemake-{self._run}", self._ended.put, logger.warning)
        # This starts the thread that calls `check_active_jobs`.
        super().__init__(workflow, logger)

    def run_job(self, job: Any) -> None:
        self.run_jobs([job])

    def run_jobs(self, jobs: list[Any]) -> None:
        """All are prepared and then sent together, so that the factory asks once for their workers."""
        from workyard.snakemake.job import Job, this_installation

        shared = self.workflow.spawned_job_args_factory
        general = split_arguments(shared.general_args(executor_common_settings=self.common_settings))
        precommand = shared.precommand(executor_common_settings=self.common_settings)
        python = self.get_python_executable()
        installation = this_installation() if python == sys.executable else None
        prepared = []
        for job in jobs:
            self.run_job_pre(job)
            try:
                options = self._needs.of(job)
            except BadInput as error:
                self._fail(SubmittedJobInfo(job), f"workyard: {error}", [])
                continue
            log = f"{self._logs}/{options['category'][:60]}/{self._run}-{job.jobid}-{job.attempt}.log"
            call = Job([*general, *self._arguments(job)], log, python, installation, precommand)
            prepared.append((SubmittedJobInfo(job, aux={"log": log}), call, options))
        self._needs.merge_near([options for *_, options in prepared])
        with _as_workflow_error():
            tasks = self._pool.prepare(prepared, self.envvars())
            for task in tasks:
                # Its outputs are marked incomplete before anything can write to them.
                task.tag.external_jobid = self._pool.show(task)
                self.report_job_submission(task.tag)
            self._pool.submit(tasks)

    def _arguments(self, job: Any) -> list[str]:
        return [
            f"--snakefile={self.get_snakefile()}",
            *split_arguments(self.get_job_args(job)),
            f"--mode={self.get_exec_mode().item_to_choice()}",
            # "all" would count the CPUs of a worker, which has other jobs too.
            f"--cores={max(1, job.threads) if self.cores == 'all' else self.cores}",
            *([] if job.is_group() else ["--scheduler=greedy"]),
        ]

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        """Wait for tasks to end. Each carries its job, so Snakemake need not keep the list."""
        for task in self._ended.get():
            info, log = task.tag, task.tag.aux["log"]
            if not self.wait:
                break  # The jobs were cancelled, and stay marked as incomplete.
            if why := self._pool.failure_of(task):
                self._fail(info, why, [log] if os.path.exists(log) else [])
                continue
            if not self.executor_settings.keep_successful_logs:
                with contextlib.suppress(OSError):
                    os.unlink(log)
            self.report_job_success(info)
        return
        yield

    def _fail(self, info: Any, why: str, logs: list[str]) -> None:
        if info.job.is_group():
            # Snakemake leaves the reason out of its message for a group.
            self.logger.error(f"Group {info.job.groupid}: {why}")
        self.report_job_error(info, f"{why}\n", aux_logs=logs)

    async def sleep(self) -> None:
        """`check_active_jobs` does the waiting."""

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        """Snakemake calls `shutdown` next, which cancels them."""

    def shutdown(self) -> None:
        self.wait = False
        self._ended.put([])
        try:
            self._pool.close()
        finally:
            super().shutdown()
