import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import until
from workyard.catalog import registry


@pytest.fixture(autouse=True)
def _nothing_is_left():
    """Detached managers are nobody's children."""
    yield
    for run in registry.managers():
        with contextlib.suppress(ProcessLookupError):
            os.kill(run.pid, signal.SIGINT)
    until(lambda: not registry.managers())


@pytest.fixture
def program():
    """Run a script, and return once it has ended and nothing holds its output open."""

    def run(text):
        Path("program.py").write_text(text)
        return subprocess.run([sys.executable, "program.py"], capture_output=True, text=True, timeout=60)

    return run
