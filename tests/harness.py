"""What end-to-end tests share: real processes, and waiting for a condition rather than for a time."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

WORKYARD = [sys.executable, "-m", "workyard"]


def need(present, what):
    """Skip for want of an outside program. Under .ci/run, which installs them all, fail instead."""
    if not present:
        (pytest.fail if os.environ.get("WORKYARD_TEST_ALL") else pytest.skip)(f"needs {what}")
    return present


def until(condition, timeout_s=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.02)
    return value


def workyard(*words, timeout=120, **options):
    """Run the workyard command to its end."""
    command = [*WORKYARD, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Processes:
    """Background processes that end with the test. Each has `.output()`, its stdout and stderr so far."""

    def __init__(self, directory):
        self._directory = directory
        self._started = []

    def start(self, *command, **options):
        log = self._directory / f"process-{len(self._started)}.log"
        with log.open("wb") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            process = subprocess.Popen(list(map(str, command)), start_new_session=True, **streams | options)
        process.output = lambda: log.read_text(errors="replace")
        self._started.append(process)
        return process

    def workyard(self, *words, **options):
        return self.start(*WORKYARD, *words, **options)

    def python(self, *words, **options):
        return self.start(sys.executable, *words, **options)

    def end_all(self):
        for process in reversed(self._started):
            if process.poll() is None:
                family = psutil.Process(process.pid).children(recursive=True)
                process.send_signal(signal.SIGCONT)
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(5)
                process.kill()
                for member in family:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()
            print(f"--- {' '.join(process.args)}\n{process.output()[-5000:]}")
