"""A real run's events, fed to a new scheduler, give the actions that the real one gave."""

import time

from tests.scheduler import invariants
from workyard import Executor
from workyard.scheduler.recording import replay


def test_a_real_run_is_replayed_to_the_same_actions(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKYARD_RECORD_EVENTS", str(tmp_path / "new"))
    with Executor() as yard:
        assert list(yard.map(abs, range(-500, 0))) == list(range(500, 0, -1))
        large = yard.options(temporary=True).submit(bytes, 1 << 20)
        assert yard.submit(len, large).result() == len(large.result()) == 1 << 20
        failing = [yard.options(retries=1).submit(int, "x") for _ in range(20)]
        assert all(isinstance(future.exception(), ValueError) for future in failing)
        assert yard.command("true").exception() is None
        yard.configure(time.sleep, max_running=1)
        slow = [yard.submit(time.sleep, 0.2) for _ in range(3)]
        yard.status()
        slow[-1].cancel()

    (recording,) = tmp_path.glob("new/*.events")
    finished = []
    for scheduler, recorded, replayed in replay(recording.read_bytes()):
        assert replayed == recorded
        invariants.check(scheduler.state)
        finished += replayed.finished
    assert len(finished) >= 525 and any(result.detail and result.detail.kept_on for result in finished)
    assert len(list(replay(recording.read_bytes()[:-1]))) >= len(list(replay(recording.read_bytes()))) - 1
    assert recording.stat().st_mode & 0o077 == 0
