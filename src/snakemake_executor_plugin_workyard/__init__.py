"""Snakemake finds its executors by the names of their packages."""

from workyard.snakemake import marks
from workyard.snakemake.executor import Executor
from workyard.snakemake.settings import ExecutorSettings, common_settings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]

# Every Snakemake imports its plug-ins, including those that a job starts anew.
marks.keep_if_in_job()
