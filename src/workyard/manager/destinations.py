"""Put an output under its final name, whole or not at all. Everything here blocks on the disk."""

import contextlib
import ctypes
import glob
import os
import secrets
import shutil
import stat
from collections.abc import Iterable

from workyard.journal.made import Made, is_directory
from workyard.model.task import Output, Spec
from workyard.model.units import show_path
from workyard.protocol import parcels

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def counts_direct_writes(spec: Spec) -> bool:
    """Whether an output written straight to its destination is a success. Work Queue programs expect not."""
    return not spec.work_queue or spec.output_grace_s > 0


def describe(error: OSError) -> str:
    reason = str(error.strerror or error)
    path = error.filename2 or error.filename
    return f"{show_path(os.fsencode(path))}: {reason}" if isinstance(path, str | bytes) else reason


def resolve(path: bytes) -> bytes:
    """A link at the destination is followed, as it would be by a program that wrote there."""
    return os.path.realpath(path) if os.path.islink(path) else path.rstrip(b"/")


def _draft_prefix(destination: bytes, run: str, task_id: int) -> bytes:
    return os.path.join(os.path.dirname(destination), f".workyard-{run}-{task_id}-".encode())


def new_draft(destination: bytes, run: str, task_id: int) -> bytes:
    """An unused name beside the destination, so that a rename can finish the job."""
    if not os.path.isdir(parent := os.path.dirname(destination)):
        os.makedirs(parent, exist_ok=True)
    return _draft_prefix(destination, run, task_id) + secrets.token_hex(4).encode() + b".part"


def sweep_drafts(destination: bytes, run: str, task_id: int) -> None:
    """Remove what a killed manager was receiving."""
    clear(glob.glob(glob.escape(_draft_prefix(resolve(destination), run, task_id)) + b"*.part"))


def clear(paths: list[bytes]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            mode = os.lstat(path).st_mode
            if stat.S_ISDIR(mode):
                shutil.rmtree(path)
            elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                os.unlink(path)


def clear_outputs(outputs: Iterable[Output], made_in: bytes) -> list[tuple[bytes, bytes]]:
    """Before an attempt. Returns the directories from which files were set aside, each with their place."""
    kept = []
    for output in outputs:
        path = output.path
        if output.keep or not os.access(path, os.F_OK, follow_symlinks=False):
            continue
        if is_directory(path):
            if aside := Made(made_in).begin_attempt(path, shared=output.shallow):
                kept.append((path, aside))
        elif not output.shallow:
            # Even if it is staged: the task may append to it in place, and an old link may lead to a source.
            clear([path])
    return kept


def say_kept(destination: bytes, kept: bytes) -> str:
    return (
        f"the output {show_path(destination)} replaced a directory that held other files. "
        f"That one is now {show_path(kept)}."
    )


def is_device(path: bytes) -> bool:
    with contextlib.suppress(OSError):
        return stat.S_ISCHR(os.stat(path).st_mode)
    return False


def publish(draft: bytes, destination: bytes, *, merge: bool) -> bytes | None:
    """Move a draft into place. Returns where an older directory was kept, if it held other files."""
    if is_device(destination):
        with open(draft, "rb") as source, open(destination, "wb") as device:
            shutil.copyfileobj(source, device)
    elif not (os.path.isdir(destination) and os.path.isdir(draft)):
        os.rename(draft, destination)
    elif merge:
        _merge(draft, destination)
    else:
        return _replace_directory(draft, destination)
    return None


def _merge(draft: bytes, destination: bytes) -> None:
    for name in os.listdir(draft):
        source, target = os.path.join(draft, name), os.path.join(destination, name)
        if all(os.path.isdir(path) and not os.path.islink(path) for path in (source, target)):
            _merge(source, target)
        else:
            os.rename(source, target)


def _replace_directory(draft: bytes, destination: bytes) -> bytes | None:
    if (os.getcwdb() + b"/").startswith(os.path.realpath(destination).rstrip(b"/") + b"/"):
        raise OSError(0, "an output cannot replace the directory that the run is in", destination)
    others = any(not os.path.lexists(os.path.join(draft, name)) for name, _, _ in parcels.walk(destination))
    kept = destination + b".replaced-" + secrets.token_hex(3).encode()
    # The exchange must not leave the old directory under a draft's name, which a restart would sweep away.
    os.rename(draft, kept)
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    # Network filesystems cannot exchange two names.
    if not exchange or exchange(_AT_FDCWD, kept, _AT_FDCWD, destination, _RENAME_EXCHANGE):
        os.rename(kept, draft)
        os.rename(destination, kept)
        os.rename(draft, destination)
    if others:
        return kept
    clear([kept])
    return None
