"""Which NUMA domain each CPU and GPU is in. Where Linux does not say, nothing is near anything."""

import os
import re
from pathlib import Path

from workyard.worker.machine import cgroups

_VENDORS = {"ROCR_VISIBLE_DEVICES": "0x1002", "ZE_AFFINITY_MASK": "0x8086"}


def cpu_domains(root: Path) -> dict[int, int]:
    return {
        cpu: int(node.name.removeprefix("node"))
        for node in root.glob("sys/devices/system/node/node[0-9]*")
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", cgroups.read(node / "cpulist"))
        for cpu in range(int(first), int(last or first) + 1)
    }


def gpu_domains(variable: str, root: Path) -> dict[str, int]:
    """By each id that a GPU may have in `variable`: its UUID, and its place on the bus among those usable."""
    found: list[tuple[str, Path, str]] = []
    if variable in _VENDORS:
        for card in root.glob("sys/class/drm/renderD*"):
            if cgroups.read(card / "device/vendor").strip() == _VENDORS[variable]:
                found.append(((card / "device").resolve().name, root / "dev/dri" / card.name, ""))
    else:
        for card in root.glob("proc/driver/nvidia/gpus/*"):
            facts = dict(re.findall(r"(.+?):\s+(.*)", cgroups.read(card / "information")))
            found.append(
                (card.name, root / f"dev/nvidia{facts.get('Device Minor')}", facts.get("GPU UUID", ""))
            )
    usable = [(address, uuid) for address, device, uuid in sorted(found) if os.access(device, os.R_OK)]
    return {
        name: int(domain)
        for index, (address, uuid) in enumerate(usable)
        if (domain := cgroups.read(root / "sys/bus/pci/devices" / address / "numa_node").strip()).isdecimal()
        for name in (str(index), uuid)
    }
