"""Ctrl-C loses no task that has ended, though its worker still keeps the result back."""

import time
from pathlib import Path

import pytest

from workyard import Executor


def test_a_command_that_has_just_ended_is_reused():
    line = "sleep 0.05; echo ran >> log"
    with pytest.raises(KeyboardInterrupt), Executor(name="run", local_cores=2) as yard:
        ended, endless = yard.command(line), yard.command("sleep 600")
        while not (yard.status().tasks.with_results or ended.done()):
            time.sleep(0.01)
        raise KeyboardInterrupt
    assert endless.cancelled()
    with Executor(name="run", local_cores=1, resume=True) as yard:
        yard.command(line).result(60)
    assert Path("log").read_text() == "ran\n"
