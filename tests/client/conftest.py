import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import workyard


@pytest.fixture(scope="module")
def _shared_yard(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKYARD_HOME", str(tmp_path_factory.mktemp("home")))
        executor = workyard.Executor(local_cores=2, on_failures="continue")
    yield executor
    executor.shutdown(cancel_futures=True)


@pytest.fixture
def yard(_shared_yard):
    """One private executor for a whole file of tests."""
    return _shared_yard


@pytest.fixture
def program():
    """Run source text as a script, so that its functions and classes are those of `__main__`."""

    def run(source, *words, status=0, **options):
        Path("program.py").write_text(textwrap.dedent(source))
        command = [sys.executable, "program.py", *map(str, words)]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=150, **options)
        assert ended.returncode == status, ended.stdout + ended.stderr
        return ended

    return run
