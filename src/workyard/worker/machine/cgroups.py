"""What this process's cgroups allow and have counted, in version 1 and version 2."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from workyard.model.units import MB


class Mount(NamedTuple):
    device: str
    subtree: str
    """The part of the filesystem that shows at `point`."""
    point: str
    kind: str
    options: list[str]


def read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""


def mounts(root: Path) -> Iterator[Mount]:
    table = read(root / "proc/self/mountinfo")
    for *words, options in re.findall(
        r"^\d+ \d+ (\S+) (\S+) (\S+) .*?- (\S+) \S* (\S+)$", table, re.MULTILINE
    ):
        # The kernel writes a space as \040.
        plain = [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), word) for word in words]
        yield Mount(plain[0], plain[1], plain[2], plain[3], options.split(","))


def core_limits(root: Path) -> Iterator[int]:
    """The CPU quotas. A cpuset needs no reading, since it narrows the affinity mask."""
    for group in _groups("cpu", root):
        text = read(group / "cpu.max") or read(group / "cpu.cfs_quota_us") + read(group / "cpu.cfs_period_us")
        if quota := re.match(r"(\d+)\s+(\d+)", text):
            yield max(1, int(quota[1]) // int(quota[2]))


def memory_limits_mb(root: Path) -> Iterator[int]:
    for group in _groups("memory", root):
        sizes = [
            read(group / name).strip() for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
        ]
        # Version 1 also tells of the ancestors that a container hides.
        sizes += re.findall(r"^hierarchical_memory_limit (\d+)", read(group / "memory.stat"), re.MULTILINE)
        yield from (int(size) // MB for size in sizes if size.isdecimal() and int(size))


def oom_kills(root: Path) -> int:
    """How many processes of our cgroup the kernel has killed for want of memory."""
    for group in _groups("memory", root):
        events = read(group / "memory.events") or read(group / "memory.oom_control")
        if found := re.search(r"^oom_kill (\d+)", events, re.MULTILINE):
            return int(found[1])
    return 0


def dies_of_oom(root: Path) -> bool:
    """Whether the kernel kills our whole cgroup at once, as Kubernetes and HTCondor ask of version 2."""
    return any(read(group / "memory.oom.group").strip() == "1" for group in _groups("memory", root))


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """The directories of our cgroup and of those ancestors that are mounted, nearest first."""
    ours = dict(re.findall(r"^\d+:([^:]*):(.*)$", read(root / "proc/self/cgroup"), re.MULTILINE))
    in_version_1 = next((path for names, path in ours.items() if controller in names.split(",")), None)
    path = Path(in_version_1 or ours.get("", "/"))
    for mount in mounts(root):
        controls = controller in mount.options if in_version_1 else mount.kind == "cgroup2"
        # Seen from another cgroup namespace, a path may start with "/..".
        if controls and path.is_relative_to(mount.subtree):
            own = path.relative_to(mount.subtree)
            if ".." not in own.parts:
                yield from (root / mount.point.lstrip("/") / part for part in (own, *own.parents))
