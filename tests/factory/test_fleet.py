"""work_queue_factory with several managers at once."""

import re

from tests.harness import until
from workyard import Executor


def test_managers_that_are_found_together_share_one_limit(slurm, processes):
    flags = ["-T", "slurm", "-M", "step.*", "-w", 3, "-W", 3, "-B", "--partition=closed --time=90"]
    with Executor(name="step1"), Executor(name="step2"):
        factory = processes.workyard("dropin", "work_queue_factory", *flags)
        until(lambda: re.search(r"\|submitted: [1-9]", factory.output()))
        assert len(slurm.jobs()) == 3
        factory.terminate()
        assert factory.wait(60) == 0 and slurm.jobs() == []
