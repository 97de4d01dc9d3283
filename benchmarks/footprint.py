"""What processes and directories hold: memory, descriptors, threads and disk."""

import contextlib
import os
from pathlib import Path

MB = 1 << 20


def peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def of_processes(role, processes):
    """The figures of some `psutil.Process` objects together. One that has just ended counts for nothing."""
    import psutil

    memory = descriptors = threads = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            # Pages of files come and go at the kernel's whim, which would hide a leak.
            memory += (used := process.memory_info()).rss - used.shared
            descriptors += process.num_fds()
            threads += process.num_threads()
    return {f"{role}_mb": memory / MB, f"{role}_fds": descriptors, f"{role}_threads": threads}


def on_disk(*folders):
    """The MB of blocks that are in use, and the number of entries. Hard links take their blocks once."""
    blocks, entries = {}, 0
    for folder in folders:
        for parent, directories, files in os.walk(folder):
            for name in directories + files:
                with contextlib.suppress(FileNotFoundError):
                    found = os.lstat(os.path.join(parent, name))
                    blocks[found.st_ino] = found.st_blocks
                    entries += 1
    return sum(blocks.values()) * 512 / MB, entries


def of_folders(role, *folders):
    return dict(zip((f"{role}_disk_mb", f"{role}_files"), on_disk(*folders), strict=True))


def show(figures):
    """One line of a time series, which `--verbose` shows."""
    print(" ".join(f"{name}={round(value, 1)}" for name, value in figures.items()), flush=True)
