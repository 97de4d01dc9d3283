import argparse
from pathlib import Path

import pytest

from tests.harness import workyard
from workyard.factory import Factory, flags
from workyard.model.errors import BadInput


@pytest.mark.parametrize(
    ("on", "settings", "complaint"),
    [
        ("slrum", {}, "no back end called 'slrum'"),
        ("slurm", {"max_worker": 3}, "no setting 'max_worker'"),
        ("slurm", {"max_workers": 0}, "not a whole number from 1"),
        ("slurm", {"cores": 2.5}, "must be a whole number"),
        ("slurm", {"min_workers": 5, "max_workers": 2}, "over max_workers"),
        ("slurm", {"time": 4}, "a bare number is seconds"),
        ("slurm", {"poll": 5}, "30 s or more"),
        ("slurm", {"account": "lab\n#SBATCH --nodes=99"}, "is not a name"),
        ("slurm", {"env": {"A;B": "c"}}, "not NAME=VALUE"),
        ("slurm", {"wrapper": "exec 'open"}, "cannot be split"),
        ("slurm", {"environment": "missing.tar"}, "there is no file"),
        ("slurm", {"scratch": "/scratch/50%"}, "would misread the '%'"),
        ("local", {"partition": "gpu"}, "means nothing on local"),
        ("ssh", {}, "needs a list of hosts"),
        ("ssh", {"hosts": "-oProxyCommand=x"}, "is not a name"),
        ("kubernetes", {}, "needs an image"),
    ],
)
def test_a_bad_setting_is_refused_at_once(on, settings, complaint):
    with pytest.raises(BadInput, match=complaint):
        Factory(on, **settings)


@pytest.mark.parametrize(
    "text",
    [
        "a\nb\n",
        "\ufeffa\r\n\r\nb\r\n",
        "# the lab\n a, b # new\n",
        "a;b",
        "a\na\nb\nb\n",
        "a slots=4\nb slots=8\n",
    ],
)
def test_a_host_file_is_read_as_people_write_it(text):
    Path("hosts").write_text(text, encoding="utf-8")
    settings = Factory("ssh", hosts="@hosts", max_workers=9).settings
    assert (settings.hosts, settings.max_workers) == (("a", "b"), 2)


def test_other_commands_name_the_workers_size_apart_from_the_tasks():
    parser = argparse.ArgumentParser()
    parser.add_argument("--cores")
    flags.add_arguments(parser)
    assert flags.from_args(parser.parse_args(["--cores=2"])) is None
    assert (
        flags.from_args(
            parser.parse_args(["--on=SLURM", "--cores=2", "--worker-cores=8"])
        ).settings.size.cores
        == 8
    )
    with pytest.raises(BadInput, match="only with --on"):
        flags.from_args(parser.parse_args(["--partition=gpu"]))


def test_dry_run_prints_the_script_and_no_ticket():
    done = workyard(
        "factory", "scan", "--on=pbs", "--dry-run", "--cores=24", "--time=90m", "--directive=-l place=excl"
    )
    assert {"#PBS -l select=1:ncpus=24", "#PBS -l walltime=01:30:00", "#PBS -l place=excl"} <= set(
        done.stdout.splitlines()
    )
    assert "workyard-ticket" not in done.stdout


def test_a_machine_without_the_batch_system_says_so():
    done = workyard("factory", "scan", "--on=lsf")
    assert done.returncode == 2 and "bsub is not on PATH" in done.stderr


@pytest.mark.parametrize(
    ("on", "directive", "ours"),
    [
        ("slurm", "-p long --time=2-0", "04:00:00"),
        ("slurm", "-p long --time=2-0", "--wall-time"),
        ("slurm", "-p long --mem-per-cpu=2G", "--mem="),
        ("slurm", "-p long -c 2", "--cores="),
        ("pbs", "-l select=1:ncpus=128,walltime=48:00:00", "ncpus=4"),
        ("sge", "-pe shm 4", "-pe smp"),
        ("lsf", "-W 48:00", "--wall-time"),
    ],
)
def test_a_directive_replaces_the_default_that_it_would_clash_with(on, directive, ours):
    harmless = "-p long" if on == "slurm" else "-P x"
    assert ours in Factory(on, memory=900, directives=harmless).script()
    assert ours not in Factory(on, memory=900, directives=directive).script()
