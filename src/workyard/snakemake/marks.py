"""Leave it to the main Snakemake to say that a job's outputs are complete.

A job's own Snakemake drops the marks of incomplete files as soon as its command ends, in success or failure.
If the job was being cancelled or evicted just then, half a file would pass for a whole one.
"""

import os
from typing import Any

VARIABLE = "WORKYARD_SNAKEMAKE_JOB"
"""Set in a job, which may start further Snakemakes: one for each `run:` rule of a group."""


def keep_if_in_job() -> None:
    if VARIABLE not in os.environ:
        return
    from snakemake.jobs import Job
    from snakemake_interface_executor_plugins.settings import ExecMode

    postprocess = Job.postprocess

    async def keep_marks(job: Any) -> None:
        pass

    async def postprocess_keeping_marks(job: Any, **options: Any) -> None:
        # A rule's command may run a workflow of its own.
        if (workflow := job.dag.workflow).exec_mode != ExecMode.DEFAULT:
            workflow.persistence.finished = keep_marks
            workflow.persistence.cleanup = lambda job: None
        await postprocess(job, **options)

    Job.postprocess = postprocess_keeping_marks
