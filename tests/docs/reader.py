"""A reader at a shell, who has the programs and files that the manual calls theirs."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.docs.pages import ROOT
from tests.factory.clusters import free_ports
from tests.harness import is_alive, until
from workyard.catalog import registry

PROGRAMS = {
    "sim": 'echo sim "$@"',
    "simulate": 'echo simulated "$@"',
    "reduce": 'cp "$1" "$2"',
    "fit": '[ "$1" != d.csv ] || { echo "fit: $1: no column named mass" >&2; exit 1; }',
}
FILES = ["a.txt", "b.txt", "m31.fits", "ref.db", "data/a.txt", "inputs/1", "inputs/2"]
PORTS = ["9097", "9123", "9124", "9400"]

_STAYS = re.compile(
    r"^((?:workyard (?:worker|factory|catalog|dashboard|serve)|(?:workyard dropin )?work_queue_worker)\b"
    r"(?!.*--(?:stop|detach|dry-run|save|write-worker)).*)\n?",
    re.MULTILINE,
)
"""Commands that keep their terminal, so that the reader opens another."""
_IS_UP = re.compile(r"waiting for|joined|still trying|serving|relaying|http://|\d workers?,")
_WHEN_SLOW = re.compile(r"^workyard: (no worker is connected|\d+ of \d+ ended).*\n", re.MULTILINE)
_VARIES = re.compile(
    r"\b(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|[\d.]+ (ms|s|min|KB|MB|GB)|node12-\d+-[0-9a-f]{6})\b"
)


def matches(shown, seen):
    """Whether they differ only in spacing, the host's name, measurements, ids and what `...` leaves out."""

    def plain(text):
        text = re.sub(rf"\b{re.escape(socket.gethostname())}\b", "node12", text)
        text = text.replace(time.strftime(" %Z"), " UTC")
        # Messages come on another stream than results, and so not always in the same place among them.
        lines = sorted(_WHEN_SLOW.sub("", text).splitlines(), key=lambda line: line.startswith("workyard:"))
        return " ".join(_VARIES.sub("#", " ".join(lines)).split())

    return bool(
        re.fullmatch(".*".join(re.escape(part.strip()) for part in plain(shown).split("...")), plain(seen))
    )


class Reader:
    def __init__(self, processes, own):
        self._own, self._typed, self._terminals = own, 0, []
        # A catalog takes the next port too.
        self._places = {
            "login1": "127.0.0.1",
            "node12": socket.gethostname(),
            **dict(zip(PORTS, map(str, _spaced_ports(len(PORTS))), strict=True)),
        }
        for name, script in PROGRAMS.items():
            (own / name).write_text(f"#!/bin/sh\n{script}\n")
            (own / name).chmod(0o755)
        for path in map(Path, FILES):
            path.parent.mkdir(exist_ok=True)
            path.write_text("b\na\n")
        shutil.copytree(ROOT / "examples", "examples")
        path = os.pathsep.join([str(own), os.path.dirname(sys.executable), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "HOME": str(own), "CHECKOUT": str(ROOT)}
        self._shell = processes.start("bash", "-eo", "pipefail", stdin=subprocess.PIPE, env=environment)

    def take(self, step):
        if step.file:
            name, text = step.file
            self._type(f"printf %s {shlex.quote(self._here(text))} > {name}")
        seen = ""
        for index, commands in enumerate(_STAYS.split(self._here(step.commands))):
            if index % 2:
                self._open_terminal(commands)
            elif commands.strip():
                seen += self._type(commands, " || true" if step.may_fail else "")
        assert step.shown is None or matches(step.shown, seen), f"it printed:\n{seen}"

    def check_terminals(self):
        for command, log in self._terminals:
            status = log.with_suffix(".status")
            assert not status.exists() or status.read_text() in ("", "0\n"), f"{command}:\n{log.read_text()}"

    def leave(self):
        """Also ends the managers that have detached themselves."""
        managers = [manager.pid for manager in registry.managers()]
        for pid in (-self._shell.pid, *managers):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        self._shell.stdin.close()
        until(lambda: not any(map(is_alive, managers)))

    def _here(self, text):
        return re.sub(rf"\b({'|'.join(self._places)})\b", lambda found: self._places[found[0]], text)

    def _type(self, commands, then=""):
        self._typed += 1
        script, log, done = (self._own / f"{self._typed}.{end}" for end in ("sh", "log", "done"))
        script.write_text(commands)
        self._shell.stdin.write(f". {script} </dev/null >{log} 2>&1{then}; : >{done}\n".encode())
        self._shell.stdin.flush()
        try:
            until(lambda: done.exists() or self._shell.poll() is not None, 120)
        finally:
            print(f"$ {commands}\n{log.read_text()}")
        assert done.exists(), f"a command failed with status {self._shell.returncode}"
        return log.read_text()

    def _open_terminal(self, command):
        log = self._own / f"terminal-{len(self._terminals)}.log"
        log.touch()
        status = log.with_suffix(".status")
        self._terminals.append((command, log))
        self._type(f"(set +e; eval {shlex.quote(command)}; echo $? >{status}) >{log} 2>&1 &")
        # Stock's worker keeps what it prints in a buffer.
        until(lambda: command.startswith("work_queue") or _IS_UP.search(log.read_text()) or status.exists())
        self.check_terminals()


def _spaced_ports(number):
    while True:
        ports = free_ports(number)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            for port in ports:
                for each in (port, port + 1):
                    stack.enter_context(socket.create_server(("127.0.0.1", each)))
            return ports
