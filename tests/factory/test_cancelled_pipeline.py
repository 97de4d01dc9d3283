"""A real alignment pipeline on real Slurm, whose jobs are cancelled at random moments.

`WORKYARD_TEST_CANCELS=50 pytest tests/factory/test_cancelled_pipeline.py` is the full trial.
"""

import csv
import os
import random
import subprocess
import time
from pathlib import Path

import pytest

from tests.factory.clusters import program
from tests.harness import until

CANCELS = int(os.environ.get("WORKYARD_TEST_CANCELS", 3))
AT_ONCE = 3
READ_PAIRS, READ_LENGTH, FRAGMENT_LENGTH = 4000, 100, 300
# gzip ends well on a stream that was cut, and so would pass a cut file off as a whole one.
PIPELINE = (
    "touch began/{sample}; "
    "bwa mem -K 100000 ../ref.fa ../{r1} ../{r2} 2> /dev/null | gzip -n > out/{sample}.sam.gz && "
    "zcat out/{sample}.sam.gz | samtools sort -o out/{sample}.bam - && samtools index out/{sample}.bam"
)


def write_experiment(draw, samples):
    genome = "".join(draw.choices("ACGT", k=200_000))
    Path("ref.fa").write_text(f">chr1\n{genome}\n")
    subprocess.run([program("bwa"), "index", "ref.fa"], check=True, capture_output=True)
    complement = str.maketrans("ACGT", "TGCA")
    rows = [("sample", "r1", "r2"), *((f"S{n}", f"S{n}_1.fq", f"S{n}_2.fq") for n in range(samples))]
    for _, *names in rows[1:]:
        starts = [draw.randrange(len(genome) - FRAGMENT_LENGTH) for _ in range(READ_PAIRS)]
        fragments = [genome[start : start + FRAGMENT_LENGTH] for start in starts]
        strands = fragments, [fragment[::-1].translate(complement) for fragment in fragments]
        for name, strand in zip(names, strands, strict=True):
            reads = (
                f"@r{n}\n{bases[:READ_LENGTH]}\n+\n{'I' * READ_LENGTH}\n" for n, bases in enumerate(strand)
            )
            Path(name).write_text("".join(reads))
    with open("samples.csv", "w", newline="") as sheet:
        csv.writer(sheet).writerows(rows)


def start_run(processes, directory):
    for folder in ("began", "out"):
        Path(directory, folder).mkdir(parents=True, exist_ok=True)
    flags = ["--resume", "--on", "slurm", "-j", AT_ONCE, "--table", "../samples.csv"]
    return processes.workyard("run", "--name", directory, *flags, PIPELINE, cwd=directory)


def outputs(directory):
    return {path.name: path.read_bytes() for path in Path(directory, "out").iterdir()}


@pytest.mark.timeout(300 + 60 * CANCELS)
def test_every_output_is_that_of_an_unbroken_run(slurm, processes):
    program("samtools")
    draw, samples = random.Random(CANCELS), AT_ONCE * (CANCELS + 1)
    write_experiment(draw, samples)
    began = time.monotonic()
    assert start_run(processes, "unbroken").wait() == 0
    wave_s = (time.monotonic() - began) / (CANCELS + 1)

    run, cancels = start_run(processes, "broken"), 0
    while cancels < CANCELS and run.poll() is None:
        until(lambda: os.listdir("broken/began") or run.poll() is not None, 300)  # noqa: B023
        time.sleep(draw.uniform(0, wave_s))
        slurm.run("scancel", *slurm.jobs())
        cancels += 1
        until(lambda: not slurm.run("squeue", "--noheader", "--states=COMPLETING"))
        # Half the time the run finds new jobs by itself. Otherwise it is killed too, and resumed.
        if is_killed := draw.random() < 0.5:
            run.kill()
            run.wait()
        for mark in Path("broken/began").iterdir():
            mark.unlink()
        if is_killed:
            run = start_run(processes, "broken")
    assert run.wait() == 0
    print(f"{cancels} cancellations, {samples} samples")

    resumed = start_run(processes, "broken")
    assert resumed.wait() == 0
    assert f"reused {samples} of {samples}" in resumed.output()
    unbroken, broken = outputs("unbroken"), outputs("broken")
    assert len(unbroken) == 3 * samples
    assert [name for name in unbroken | broken if unbroken.get(name) != broken.get(name)] == []
