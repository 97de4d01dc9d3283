"""What the plug-in makes of flags and rules, before any job runs."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from snakemake_interface_executor_plugins.utils import format_cli_arg

from tests.snakemake.helpers import snakemake_here
from workyard.model.errors import WorkyardError
from workyard.snakemake.executor import split_arguments
from workyard.snakemake.pool import Pool


@pytest.fixture
def options_of(monkeypatch):
    """The options of the first tasks of a workflow, without those that are unset."""
    seen = []

    def prepare(self, jobs, secrets):
        seen.extend({name: value for name, value in options.items() if value} for *_, options in jobs)
        if jobs:
            raise WorkyardError("that is enough")
        return []

    def read(snakefile, *words):
        Path("Snakefile").write_text(snakefile)
        assert snakemake_here("--scheduler=greedy", *words) == 1
        return seen

    monkeypatch.setattr(Pool, "prepare", prepare)
    return read


def rule(*lines, name="a"):
    return "\n    ".join([f"rule {name}:", f"output: '{name}'", *lines, "shell: 'true'\n"])


@pytest.mark.parametrize(
    ("line", "flags", "wanted"),
    [
        ("threads: 3", "", {"cores": 3}),
        ("threads: 3", "--cores=2", {"cores": 2}),
        ("priority: 5", "", {"priority": 5}),
        ("resources: mem='2GB', disk_mb=70, runtime='2h'", "", {"memory": 2000, "disk": 70, "timeout": 7200}),
        ("resources: mem=lambda _, attempt: f'{attempt}GB'", "", {"memory": 1000}),
        ("resources: mem_mb=5", "", {"memory": 256}),
        ("resources: cpus_per_task=4, mem_mb_per_cpu=500", "", {"cores": 4, "memory": 2000}),
        ("resources: cpus_per_task=-1", "", {}),
        ("resources: gpu=2, cpus_per_gpu=3", "", {"gpus": 2, "cores": 6}),
        ("resources: gres='gpu'", "", {"gpus": 1}),
        ("resources: gres='scratch:9,gpu:2'", "", {"gpus": 2}),
        ("resources: gres='gpu:2080ti:3'", "", {"gpus": 3}),
        # Snakemake adds sizes of its own to the defaults, such as 50 GB of disk.
        ("threads: 1", "--default-resources runtime=5", {"timeout": 300}),
        ("threads: 1", "--default-resources mem=3GB disk_mb=8*threads", {"memory": 3000, "disk": 8}),
        ("resources: mem_mb=300", "--set-resources a:mem_mb=900", {"memory": 900}),
    ],
)
def test_a_rules_resources_become_its_tasks(options_of, line, flags, wanted):
    assert options_of(rule(line), *flags.split()) == [{"category": "a", "cores": 1, **wanted}]


def test_a_group_is_one_task_with_room_for_its_jobs(options_of):
    last = rule("input: 'a'", "group: 'g'", "resources: mem_mb=700, runtime=2, disk_mb=9", name="b")
    first = rule("group: 'g'", "threads: 2", "resources: mem_mb=400, runtime=1")
    assert options_of(last + first, "--default-resources") == [
        {"category": "a+b", "cores": 2, "memory": 700, "disk": 9, "timeout": 180}
    ]


def test_jobs_that_each_ask_for_another_amount_have_few_shapes(options_of):
    tasks = options_of(
        "rule all:\n    input: expand('{n}', n=range(1000, 2000, 20))\n"
        "rule a:\n    output: '{n}'\n    priority: 1\n    threads: lambda w: int(w.n)\n"
        "    resources: mem_mb=lambda w: int(w.n)\n    shell: 'true'\n",
        "--jobs=50",
    )
    assert len(tasks) == 50
    assert all(task["cores"] <= task["memory"] <= 1.25 * task["cores"] for task in tasks)
    assert {task["memory"] for task in tasks} == {1980, 1580, 1260, 1000}


@pytest.mark.parametrize(
    ("line", "flags", "said"),
    [
        ("resources: mpi='srun', tasks=4", [], "run MPI rules with --executor slurm"),
        ("resources: gpu='many'", [], "gpu must be a whole number, not 'many'"),
        ("resources: slurm_partition='long', nodes=2", [], "slurm_partition has no effect"),
        ("threads: 1", ["--workyard-on=slurn"], "slurn"),
        ("threads: 1", ["--workyard-account=lab"], "need --workyard-on"),
        ("threads: 1", ["--workyard-to=lab", "--workyard-on=slurm"], "has its own workers"),
        ("threads: 1", ["--workyard-flags=--tim 2h"], "unrecognized arguments: --tim"),
        ("threads: 1", ["--workyard-flags=--setup 'a"], "No closing quotation"),
        ("threads: 1", ["--immediate-submit", "--notemp"], "--immediate-submit cannot be used"),
    ],
)
def test_what_cannot_be_done_is_said_before_a_job_is_sent(options_of, capfd, line, flags, said):
    assert options_of(rule(line), *flags) == []
    printed = capfd.readouterr().err
    assert said in printed
    assert "Traceback" not in printed


def test_an_old_snakemake_is_refused(options_of, capfd, monkeypatch):
    monkeypatch.setattr("snakemake.__version__", "9.3.5")
    assert options_of(rule()) == []
    assert "needs Snakemake 9.27 or newer, and it is 9.3.5" in capfd.readouterr().err


@given(st.lists(st.text(" '\"\\\n$`;aü").map("a".__add__), min_size=1))
def test_arguments_reach_a_job_as_they_were(texts):
    # Nothing tells a path's backslash from one that `repr` added.
    paths = [Path(text.replace("\\", "")) for text in texts]
    line = f"{format_cli_arg('--texts', texts)} {format_cli_arg('--paths', paths)}"
    assert split_arguments(line) == ["--texts", *texts, "--paths", *map(str, paths)]
