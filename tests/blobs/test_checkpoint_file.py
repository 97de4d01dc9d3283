import os
from pathlib import Path

import pytest

from workyard.blobs import archive, checkpoint_file
from workyard.model.data import EntryKind, TreeEntry
from workyard.model.errors import WorkyardError
from workyard.system.trees import walk
from workyard.wire.framing import frame


def described(root):
    return [
        (name, status.st_mode, status.st_mtime_ns, path.is_file() and path.read_bytes())
        for name, status in walk(os.fsencode(root))
        for path in [Path(root, os.fsdecode(name))]
    ]


def pack(name):
    return checkpoint_file.write(b"tree", walk(b"tree"), name)


def test_a_tree_comes_back_with_its_modes_links_and_times():
    os.makedirs("tree/empty")
    for number, size in enumerate([0, 10, 40_000, 3_000_000, *[30_000] * 150]):
        Path(f"tree/{number}").write_bytes(os.urandom(size))
        os.utime(f"tree/{number}", (1000 - number, 1000 - number))
    os.chmod("tree/2", 0o700)
    os.symlink("3", "tree/latest")
    blob, content = pack(b"packed")
    checkpoint_file.extract(b"packed", b"copy")

    assert described("copy") == described("tree")
    assert blob == archive.describe_file(b"packed")
    os.utime("tree/1")
    assert pack(b"touched")[1] == content
    Path("tree/1").write_text("further")
    assert pack(b"changed")[1] != content


@pytest.mark.parametrize("name", [b"../out", b"link/out"])
def test_no_name_leads_out_of_the_directory(name):
    entries = [TreeEntry(b"", EntryKind.DIRECTORY, 0o700), TreeEntry(b"link", EntryKind.LINK, 0o777, b"..")]
    Path("packed").write_bytes(frame([*entries, TreeEntry(name, EntryKind.FILE, 0o600, b"x")]))
    with pytest.raises(WorkyardError, match="leaves its directory"):
        checkpoint_file.extract(b"packed", b"copy")
    assert not os.path.exists("out")
