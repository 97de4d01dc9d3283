"""Which GPUs, items and CPUs a worker hands out, on a pretend node with two NUMA domains."""

import os
from collections import Counter
from random import Random

import pytest

from workyard.model.resources import ONE, Allocation, Resources
from workyard.worker.machine.detect import Capacity
from workyard.worker.machine.gpus import Gpus
from workyard.worker.slots.devices import Devices, Holding

FIRST = os.getpid() * 8
"""The number of the first CPU, so that no other process on this host claims the same ones."""


@pytest.fixture
def node(tmp_path, monkeypatch):
    """GPU 0 is near the last four CPUs, and GPU 1 near the first four."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(FIRST, FIRST + 8)))
    files = {
        f"sys/devices/system/node/node{n}/cpulist": f"{FIRST + 4 * n}-{FIRST + 4 * n + 3}" for n in (0, 1)
    }
    for gpu, domain in enumerate((1, 0)):
        address = f"0000:{gpu}b:00.0"
        files[f"proc/driver/nvidia/gpus/{address}/information"] = (
            f"GPU UUID: \t GPU-{gpu}\nDevice Minor: \t {gpu}\n"
        )
        files[f"sys/bus/pci/devices/{address}/numa_node"] = f"{domain}\n"
        files[f"dev/nvidia{gpu}"] = ""
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    made = []

    def node(ids=("0", "1")):
        total = Resources.of({"cores": 8, "gpus": 2, "port": 3})
        gpus = Gpus("CUDA_VISIBLE_DEVICES", ids)
        made.append(Devices(Capacity(total, total, gpus, [], {"port": ("80", "81", "82")}), tmp_path))
        return made[-1]

    yield node
    for devices in made:
        devices.give_back(Allocation(0), Holding(cpus=tuple(range(FIRST, FIRST + 8))))


def pin(devices, cores, gpus=0):
    return [cpu - FIRST for cpu in devices.take(Allocation(cores, gpus=gpus), True)[1].cpus]


@pytest.mark.parametrize("ids", [("0", "1"), ("GPU-0", "GPU-1")])
def test_pinned_cpus_lie_near_the_gpu(node, ids):
    devices = node(ids)
    assert [pin(devices, 2, 0.5), pin(devices, 1, 1), pin(devices, 1, 0.5)] == [[4, 5], [0], [6]]


def test_a_gpu_is_chosen_whose_domain_has_cpus_left(node):
    devices = node(("1", "0"))
    assert [pin(devices, 3), pin(devices, 2, 1)] == [[0, 1, 2], [4, 5]]


def test_pinned_cpus_lie_in_one_domain_where_they_fit(node):
    devices = node()
    assert [pin(devices, cores) for cores in (2, 3, 1)] == [[0, 1], [4, 5, 6], [7]]


def test_a_task_larger_than_any_domain_spans_as_few_as_will_do(node):
    assert pin(node(), 5) == [0, 1, 2, 3, 4]


def test_two_workers_on_a_host_pin_the_same_cpus_only_if_they_must(node):
    first, second = node(), node()
    assert [pin(first, 4), pin(second, 3), len(pin(second, 2))] == [[0, 1, 2, 3], [4, 5, 6], 2]


@pytest.mark.parametrize("seed", range(5))
def test_nothing_is_ever_given_twice(node, seed):
    devices, random, held = node(), Random(seed), []
    for _ in range(300):
        gpus, port = random.choice([0, 0.1, 0.25, 0.6, 1, 2]), random.choice([0, 0, 1, 2])
        need = Allocation.of(
            {"cores": 1, "gpus": gpus, "port": port}, shared_gpu=random.randrange(4) if gpus % 1 else 0
        )
        if devices.fits(need, True):
            held.append(devices.take(need, True))
        else:
            devices.give_back(*held.pop(random.randrange(len(held))))
        load = Counter()
        for allocation, holding in held:
            variables = devices.variables(holding)
            ids, ports = (
                list(filter(None, variables.get(name, b"").split(b",")))
                for name in (b"CUDA_VISIBLE_DEVICES", b"WORKYARD_RESOURCE_PORT")
            )
            assert (len(ids), len(ports)) == (-(-allocation.gpus // 1), allocation.get("port"))
            load.update({gpu: round(min(1, allocation.gpus) * ONE) for gpu in ids})
            load.update(dict.fromkeys([*ports, *holding.cpus], ONE))
        assert max(load.values(), default=0) <= ONE
