import errno
import os
import shutil
import threading
from pathlib import Path

import pytest

from workyard.blobs import archive
from workyard.model.data import Blob, EntryKind, TreeEntry
from workyard.model.errors import ProtocolError


def kept(blob):
    return Path(f"blob-{blob.digest.hex()}")


def keep(data):
    kept(blob := Blob(archive.digest_of(data), len(data))).write_bytes(data)
    return blob


def copy(source, target):
    packed = archive.pack(source, keep, lambda path: keep(Path(os.fsdecode(path)).read_bytes()))
    entries = archive.expand(packed, lambda blob: kept(blob).read_bytes())
    archive.unpack(entries, target, lambda blob, path, mode: shutil.copy(kept(blob), path))


def test_a_tree_arrives_with_its_names_modes_and_links():
    os.makedirs("tree/empty")
    odd = b"tree/a \n'\"$(x)\xff"
    Path(os.fsdecode(odd)).write_bytes(b"odd")
    Path("tree/large").write_bytes(b"x" * 100_000)
    Path("tree/run").touch(0o755)
    Path("outside").write_text("far")
    os.symlink("large", "tree/near")
    os.symlink("../outside", "tree/far")
    for number in range(300):
        Path(f"tree/{number}").write_bytes(bytes([number % 256]) * 20_000)
    os.symlink(os.path.abspath("tree"), "tree/loop")

    copy(b"tree", b"copy")

    assert sorted(os.listdir(b"copy")) == sorted(os.listdir(b"tree"))
    assert Path(os.fsdecode(odd.replace(b"tree", b"copy"))).read_bytes() == b"odd"
    assert Path("copy/299").read_bytes() == bytes([43]) * 20_000
    assert os.readlink("copy/near") == "large"
    assert Path("copy/large").stat().st_size == 100_000
    assert not Path("copy/far").is_symlink()
    assert Path("copy/far").read_text() == "far"
    assert Path("copy/loop").is_symlink()
    assert Path("copy/run").stat().st_mode & 0o100


@pytest.mark.parametrize(
    "entries",
    [
        [TreeEntry(b"../escaped", EntryKind.FILE, 0o644)],
        [TreeEntry(b"/escaped", EntryKind.FILE, 0o644)],
        [TreeEntry(b"up", EntryKind.LINK, 0, b".."), TreeEntry(b"up/escaped", EntryKind.FILE, 0o644)],
        [TreeEntry(b"up", EntryKind.LINK, 0, b"../escaped"), TreeEntry(b"up", EntryKind.FILE, 0o644)],
        [
            TreeEntry(b"up", EntryKind.LINK, 0, b"../escaped"),
            TreeEntry(b"up", EntryKind.FILE, 0o644, Blob(b"", 0)),
        ],
    ],
)
def test_no_entry_leaves_its_root(entries):
    with pytest.raises((ProtocolError, FileExistsError)):
        archive.unpack(
            [TreeEntry(b"", EntryKind.DIRECTORY, 0o755), *entries],
            b"root",
            lambda _, path, mode: open(path, "w").close(),
        )
    assert os.listdir() == ["root"]


@pytest.mark.parametrize("harmed", [3, 100, 299])
@pytest.mark.parametrize("step", ["create", "write"])
def test_a_file_that_fails_among_many_is_reported_and_leaves_nothing_open(monkeypatch, harmed, step):
    def write(descriptor, data, real=os.write):
        if data == b"harmed":
            raise OSError(errno.ENOSPC, "full")
        return real(descriptor, data)

    entries = [TreeEntry(b"%d" % number, EntryKind.FILE, 0o644, b"fine") for number in range(300)]
    name, data = (b"0", b"fine") if step == "create" else (b"new", b"harmed")
    entries[harmed] = TreeEntry(name, EntryKind.FILE, 0o644, data)
    monkeypatch.setattr(os, "write", write)
    before = len(os.listdir("/proc/self/fd"))
    with pytest.raises(OSError, match="root/0" if step == "create" else "full"):
        archive.unpack([TreeEntry(b"", EntryKind.DIRECTORY, 0o755), *entries], b"root", None)
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_large_file_cannot_take_the_name_of_a_small_one():
    entries = [TreeEntry(b"a", EntryKind.FILE, 0o644, data) for data in (b"small", Blob(b"", 0))]
    with pytest.raises(ProtocolError, match="sent twice"):
        archive.unpack([TreeEntry(b"", EntryKind.DIRECTORY, 0o755), *entries], b"root", None)


@pytest.mark.parametrize("has_threads", [True, False])
def test_many_small_files_are_whole_with_or_without_a_second_thread(monkeypatch, has_threads):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    if not has_threads:
        monkeypatch.setattr(threading.Thread, "start", refuse)
    files = {str(number): b"%d" % number * (number % 9) for number in range(2150)}
    entries = [TreeEntry(name.encode(), EntryKind.FILE, 0o644, data) for name, data in files.items()]
    archive.unpack([TreeEntry(b"", EntryKind.DIRECTORY, 0o755), *entries], b"root", None)
    assert {path.name: path.read_bytes() for path in Path("root").iterdir()} == files
