import os
import subprocess
import sys

import pytest

SNAKEMAKE = [sys.executable, "-m", "snakemake", "--executor=workyard", "--jobs=20"]

slow = pytest.mark.skipif(
    not os.environ.get("WORKYARD_TEST_FULL_SIZE"), reason="set WORKYARD_TEST_FULL_SIZE=1"
)


def snakemake(*words, status=0):
    """What it printed."""
    done = subprocess.run([*SNAKEMAKE, *words], capture_output=True, text=True, timeout=170)
    assert done.returncode == status, done.stderr
    return done.stderr


def snakemake_here(*words):
    """Its exit status. A new process would spend a second on imports."""
    from snakemake.cli import main

    with pytest.raises(SystemExit) as exited:
        main([*SNAKEMAKE[3:], *words])
    return exited.value.code
