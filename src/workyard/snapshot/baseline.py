"""What importing the user's modules gives, measured in a throw-away process.

It imports them as a worker would: from the text that travels, with the program's environment, directory
and arguments. A variable that equals its baseline can be left to the worker's own import.
"""

import os
import subprocess
import sys
from collections.abc import Sequence

import msgspec

from workyard.snapshot.edits import age_s
from workyard.snapshot.importing import Modules

_LEAST_TIMEOUT_S = 30
_START = "import sys; sys.path[:] = sys.argv[1:]; from workyard.snapshot.baseline_process import main; main()"


class BaselineQuery(msgspec.Struct):
    modules: Modules
    wanted: list[str]
    argv: list[bytes]
    has_numpy: bool


class BaselineAnswer(msgspec.Struct):
    digests: dict[str, dict[str, bytes]] = {}
    """By module, then by variable. A module whose import failed, or drew random numbers, is missing."""
    imported: list[str] = []
    """All the user's modules that ran."""
    environment: list[bytes] = []
    """The names of the variables that were read."""


class Baseline:
    """One run of the process."""

    def __init__(self, modules: Modules, wanted: list[str]) -> None:
        self._directory, self._argv = os.getcwdb(), sys.argv[:]
        environment = dict(os.environb)
        answer = _ask(
            BaselineQuery(modules, wanted, list(map(os.fsencode, self._argv)), "numpy" in sys.modules)
        )
        self.digests = answer.digests
        self._sources = {name: modules.sources[name] for name in (*wanted, *answer.imported)}
        self._environment = {name: environment.get(name) for name in answer.environment}

    def is_for(self, modules: Modules) -> bool:
        return all(
            (now := modules.sources.get(name)) and (now.text, now.stop_line) == (then.text, then.stop_line)
            for name, then in self._sources.items()
        )

    def is_current(self) -> bool:
        """Whether a worker's import would still find what this one did."""
        return (self._directory, self._argv) == (os.getcwdb(), sys.argv) and all(
            os.environb.get(name) == value for name, value in self._environment.items()
        )


def _ask(request: BaselineQuery) -> BaselineAnswer:
    path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    command = [sys.executable, "-B", *["-O"] * sys.flags.optimize, "-c", _START, *path]
    try:
        # The program has made these imports itself, so they cannot need much longer than it has run.
        ended = subprocess.run(
            command,
            input=msgspec.msgpack.encode(request),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=_LEAST_TIMEOUT_S + 2 * age_s(),
            start_new_session=True,
        )
        return msgspec.msgpack.decode(ended.stdout, type=BaselineAnswer)
    except (OSError, subprocess.TimeoutExpired, msgspec.DecodeError):
        return BaselineAnswer()


_by_module: dict[str, Baseline] = {}


def baselines_of(wanted: Sequence[str], modules: Modules) -> dict[str, Baseline]:
    """`wanted` are in the order in which the program imported them."""
    found = {name: _by_module[name] for name in wanted if name in _by_module}
    good = {each for each in set(found.values()) if each.is_current() and each.is_for(modules)}
    if missing := [name for name in wanted if found.get(name) not in good]:
        found |= dict.fromkeys(missing, Baseline(modules, missing))
        _by_module.update(found)
    return found
