"""What Snakemake asks of a plug-in before it runs: its traits, and its flags."""

from dataclasses import dataclass, field
from typing import Any

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)


def _text(metavar: str, meaning: str, default: str | None = None) -> Any:
    return field(default=default, metadata={"help": meaning, "metavar": metavar, "type": str})


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    """Each is a flag, such as `--workyard-on`."""

    on: str | None = _text(
        "SYSTEM",
        "Get workers from slurm, condor, pbs, sge, lsf, ssh, local, or allocation (this job's nodes).",
    )
    to: str | None = _text("POOL", "Use the pool that `workyard serve` started, by its name or HOST:PORT.")
    account: str | None = _text("NAME", "The account that the workers' batch jobs are charged to.")
    partition: str | None = _text("NAME", "The partition or queue of the workers' batch jobs.")
    flags: str | None = _text(
        "WORDS", "The flags of `workyard run` for workers and the network, as in '--time 2h --port 9123'."
    )
    logdir: str = _text("DIR", "Where the jobs' own output goes.", ".snakemake/workyard_logs")
    keep_successful_logs: bool = field(
        default=False, metadata={"help": "Keep that output for the jobs that succeed too."}
    )
