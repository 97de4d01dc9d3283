import workyard


def test_the_stand_in_workers_are_given_calls(processes, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    with workyard.Executor(name="crowd") as yard:
        processes.python("-m", "benchmarks.crowd", str(yard.port), "3")
        future = yard.submit(abs, -1)
        try:
            assert future.result(30) is None
        finally:
            future.cancel()
