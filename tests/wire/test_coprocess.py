"""Coprocesses at a Workyard worker."""

import json
from pathlib import Path

import pytest

from tests.harness import is_alive, until
from tests.wire.peers import Queue, here
from workyard.model.data import EntryKind, TreeEntry
from workyard.model.result import Outcome
from workyard.model.task import Input, Output


@pytest.fixture
def queue(dropin_worker, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(__file__).parent), prepend=":")
    with Queue() as queue:
        queue.worker = dropin_worker(
            "--coprocess", "adder.py", "--coprocesses-total", 1, "127.0.0.1", queue.port
        )
        yield queue


def call(queue, function, *args, inputs=(), outputs=(), **spec):
    text = json.dumps({"fn_args": args}).encode()
    inputs = [Input(b"infile", entries=[TreeEntry(b"", EntryKind.FILE, 0o644, text)]), *inputs]
    return queue.run(
        function, inputs, outputs, coprocess="adder", features=("wq_worker_coprocess:adder",), **spec
    )


def value(queue, *words):
    return json.loads(queue.session.store.read(call(queue, *words).detail.stdout))["Result"]


def test_a_call_has_its_sandbox_and_may_print_freely(queue):
    Path("in").write_text("quiet")
    call(queue, "shout", "!", inputs=[Input(b"in", here("in"))], outputs=[Output(b"out", here("out"))])
    assert Path("out").read_text() == "QUIET!"
    assert value(queue, "add", "x" * 100_000, "y") == "x" * 100_000 + "y"


def test_one_that_dies_or_overruns_is_replaced(queue):
    first = value(queue, "pid")
    assert value(queue, "pid") == first
    died = call(queue, "die", 7)
    assert (died.outcome, died.detail.summary) == (Outcome.CRASHED, "the coprocess ended with exit code 7")
    second = value(queue, "pid")
    assert call(queue, "nap", 60, timeout_s=0.2).outcome is Outcome.TIMEOUT
    until(lambda: not is_alive(second))
    assert value(queue, "add", 2, 3) == 5


def test_it_does_not_outlive_a_killed_worker(queue):
    pid = value(queue, "pid")
    queue.worker.kill()
    until(lambda: not is_alive(pid))


@pytest.mark.parametrize(("program", "said"), [("nowhere", "not an executable"), ("false", "exit code 1")])
def test_one_that_cannot_start_ends_the_worker(dropin_worker, program, said):
    worker = dropin_worker("--coprocess", program, "-M", "any")
    assert worker.wait(60) == 1
    assert said in worker.output()
