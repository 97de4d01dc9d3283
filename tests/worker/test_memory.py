import os
import pickle
import sys
import time
from pathlib import Path

from tests.harness import until
from workyard.model.resources import Allocation
from workyard.model.result import Outcome


def make_leak():
    def leak(kept_mb, used_mb=0, until_killed=False):
        vars(os).setdefault("kept", []).append(b"x" * (kept_mb << 20))
        used = b"x" * (used_mb << 20)
        time.sleep(60 if until_killed else 0.01)
        return os.getpid(), len(used)

    return leak


def test_what_one_call_left_does_not_count_against_the_limit_of_the_next(rig):
    limited, leak = Allocation(memory_limit_mb=120), make_leak()
    first, second = (rig.call(leak, *sizes, allocation=limited) for sizes in ((80, 0), (0, 80)))
    assert pickle.loads(first.value)[0] == pickle.loads(second.value)[0]
    assert rig.call(leak, 0, 150, allocation=limited).outcome is Outcome.MEMORY


def test_a_leaking_process_is_replaced_and_a_call_that_it_crowds_out_is_handed_back(bare_rig):
    rig, leak = bare_rig, make_leak()
    rig.start_worker("--cores", 1, "--memory", 200)
    results = [rig.call(leak, 20) for _ in range(12)]
    assert 1 < len({pickle.loads(result.value)[0] for result in results}) < 4
    assert max(result.detail.usage.memory_mb for result in results) < 80
    for repeatable, outcome in ((True, Outcome.RETURNED), (False, Outcome.MEMORY)):
        own = {"env": {b"CASE": outcome.name.encode()}, "retry_on_loss": repeatable}
        assert rig.call(leak, 120, **own).outcome is Outcome.SUCCESS
        assert rig.call(leak, 0, 120, True, **own).outcome is outcome
    assert rig.call(leak, 0, 250, True, env={b"CASE": b"fresh"}).outcome is Outcome.MEMORY


def test_the_pages_of_a_mapped_file_are_not_a_tasks_memory(rig):
    with open("index", "wb") as file:
        file.truncate(200 << 20)
    source = (
        "import mmap, os, time\n"
        "with open('index', 'rb') as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:\n"
        "    sum(data[at] for at in range(0, len(data), mmap.PAGESIZE))\n"
        "    open(f'read-{os.getpid()}', 'w').close()\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n"
    )
    Path("read.py").write_text(source)
    limited = Allocation(0, memory_limit_mb=100)
    tasks = [
        *rig.run(rig.spec(lambda: exec(source, {})), [pickle.dumps(())], limited),
        rig.start(f"{sys.executable} read.py", limited),
    ]
    until(lambda: len(list(Path().glob("read-*"))) == 2)
    # Once this has been caught, the worker has sampled the other two as well.
    assert rig.call(make_leak(), 0, 150, True, allocation=limited).outcome is Outcome.MEMORY
    Path("go").touch()
    for result in map(rig.result, tasks):
        assert result.outcome is Outcome.SUCCESS and result.detail.usage.memory_mb < 100
