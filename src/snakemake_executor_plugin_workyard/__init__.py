"""Snakemake finds its executors by the names of their packages."""

from workyard.snakemake.executor import Executor
from workyard.snakemake.settings import ExecutorSettings, common_settings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
