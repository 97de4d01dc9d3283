import os
import time

import pytest

from workyard.manager.files import local_disk
from workyard.manager.files.local_disk import LocalDisk
from workyard.model.task import Extra, Input, Task


def reading(*paths):
    return [Task(1, 1, b"", extra=Extra(inputs=[Input(b"in", os.fsencode(path)) for path in paths]))]


@pytest.fixture
def here(tmp_path):
    (tmp_path / "far away").mkdir()
    for name in ("small", "far away/small"):
        (tmp_path / name).write_text("x")
    (tmp_path / "large").write_bytes(bytes(1 << 20))
    (tmp_path / "link").symlink_to("far away")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "mounts").write_text(
        f"/dev/a / ext4 rw 0 0\nserver:/x {tmp_path.resolve()}/far\\040away nfs4 rw 0 0\n"
    )
    return tmp_path.resolve()


def test_a_few_small_or_absent_files_on_a_local_disk_need_no_thread(here):
    disk = LocalDisk(here / "mounts")
    assert disk.has_all_of(reading(here / "small", here / "not/yet"))
    assert not disk.has_all_of(reading(*[here / "small"] * 200))
    assert disk.has_all_of([Task(1, 1, b"", extra=Extra(watched=[os.fsencode(here / "large")]))])


@pytest.mark.parametrize(
    "name", ["far away", "far away/small", "link", "link/small", "x/../far away/small", "large", "pipe"]
)
def test_what_could_be_slow_is_left_to_a_thread(here, name):
    assert not LocalDisk(here / "mounts").has_all_of(reading(here / "small", f"{here}/{name}"))


def test_nothing_is_local_on_a_node_whose_root_is_on_the_network(here):
    (here / "mounts").write_text("server:/x / nfs rw 0 0\n")
    assert not LocalDisk(here / "mounts").has_all_of(reading(here / "small"))


def test_a_disk_that_was_slow_is_left_alone(here, monkeypatch):
    monkeypatch.setattr(local_disk, "_SLOW_S", 0.001)
    disk = LocalDisk(here / "mounts")
    assert disk.attempt(lambda: time.sleep(0.002))
    assert not disk.attempt(pytest.fail)
