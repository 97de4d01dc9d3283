import os

from workyard.system.memory_file import memory_file


def test_a_python_without_memfd_create_still_gets_one(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open(memory_file("label"), "w+b") as file:
        assert os.readlink(f"/proc/self/fd/{file.fileno()}").startswith("/memfd:label")
        assert not os.get_inheritable(file.fileno())
