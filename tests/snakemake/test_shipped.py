"""The tests that Snakemake ships for executor plug-ins."""

import pytest
from snakemake.common import tests as shipped

from snakemake_executor_plugin_workyard import ExecutorSettings
from tests.snakemake.helpers import slow


class TestOnThisMachine(shipped.TestWorkflowsLocalStorageBase):
    __test__ = True

    def get_executor(self):
        return "workyard"

    def get_executor_settings(self):
        return ExecutorSettings()


@slow
@pytest.mark.usefixtures("slurm")
class TestOnSlurm(TestOnThisMachine):
    def get_executor_settings(self):
        return ExecutorSettings(on="slurm")
