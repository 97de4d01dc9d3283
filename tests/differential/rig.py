"""Run a program on a forked process pool and on Workyard, and compare what it prints."""

import contextlib
import difflib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness import WORKYARD, Processes, until

_POOL = "differential"
_WORKYARD_NEEDS = ("asyncio", "blake3", "cloudpickle", "msgspec", "psutil", "ssl", "xxhash")
"""Workyard itself is imported by each program, since it notes how the program started."""


class Rig(contextlib.ExitStack):
    """One served pool with one separate worker, for any number of programs."""

    def __init__(self):
        super().__init__()
        self._root = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._options = {"cwd": self._root, "env": os.environ | {"WORKYARD_HOME": str(self._root / "home")}}
        self._options["env"].pop("CATALOG_HOST", None)
        self._launchers = {}
        processes = Processes(self._root)
        self.callback(processes.end_all)
        served = processes.start(*WORKYARD, "serve", _POOL, "--on-failures", "continue", **self._options)
        until(lambda: _POOL in served.output())
        processes.start(*WORKYARD, "worker", _POOL, "--cores", 1, **self._options)

    def difference(self, program):
        """Empty if there is none."""
        status, expected, errors = self._run(program, "")
        assert status == 0 and expected, f"{program.name} does not work on a process pool:\n{errors}"
        status, got, errors = self._run(program, _POOL)
        if (status, got) == (0, expected):
            return ""
        lines = difflib.unified_diff(expected.splitlines(), got.splitlines(), "pool", "workyard", lineterm="")
        return "\n".join([*lines, f"exit status {status}", errors])

    def _run(self, program, served):
        place = Path(tempfile.mkdtemp(dir=self._root))
        for name, text in program.files.items():
            (place / "project" / name).parent.mkdir(parents=True, exist_ok=True)
            (place / "project" / name).write_text(text)
        launcher = self._launcher(program.libraries)
        print(json.dumps([str(place / "project"), served]), file=launcher.stdin, flush=True)
        ended = (
            int(launcher.stdout.readline()),
            (place / "stdout").read_text(),
            (place / "stderr").read_text(),
        )
        shutil.rmtree(place)
        return ended

    def _launcher(self, libraries):
        if libraries not in self._launchers:
            command = [sys.executable, Path(__file__).with_name("launcher.py"), *_WORKYARD_NEEDS, *libraries]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._launchers[libraries] = self.enter_context(
                subprocess.Popen(command, **pipes, **self._options)
            )
        return self._launchers[libraries]
