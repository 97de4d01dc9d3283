from tests.faults.chaos import SILENCE_S, Chaos, DetachedChaos


def test_every_result_is_there_exactly_once_whatever_is_killed_frozen_or_cut(cluster, monkeypatch):
    monkeypatch.setenv("WORKYARD_SILENCE", str(SILENCE_S))
    chaos = Chaos(cluster, tasks=10_000, seed=1)
    chaos.run(rounds=1, within_s=150)

    chaos.check()
    assert len(chaos.faults) >= 5


def test_so_is_every_result_of_a_detached_run(cluster, monkeypatch):
    monkeypatch.setenv("WORKYARD_SILENCE", str(SILENCE_S))
    chaos = DetachedChaos(cluster, tasks=500, seed=1)
    chaos.run(rounds=1, within_s=150)

    chaos.check()
    assert len(chaos.faults) >= 5
