"""Which GPUs are this worker's, and the variables that confine a task to some of them."""

import contextlib
import os
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from workyard.model.errors import BadInput
from workyard.model.units import count
from workyard.system import batch_job
from workyard.system.batch_job import Environment
from workyard.worker.machine import cgroups

_CUDA, _ROCR, _HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
_OPENCL, _LEVEL_ZERO = "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"
_ABOVE_ROCR = (_HIP, _CUDA, _OPENCL)
"""On AMD these choose among the devices that ROCR's variable has left, counting from zero."""
VARIABLES = "|".join((_ROCR, *_ABOVE_ROCR, _LEVEL_ZERO))
_ID = re.compile(r"\d{1,4}(\.\d+)?|(GPU|MIG)-\S+")
"""Any other entry ends the list. That includes 10000, which HTCondor gives to a job that has no GPU."""
_NO_DEVICE = {_HIP: "-1", _OPENCL: "-1", _LEVEL_ZERO: "10000"}
"""To these, an empty value means every device."""


class _Maker(NamedTuple):
    signs: tuple[str, ...]
    """Files that show its driver."""
    variables: tuple[str, ...]
    vendor: str
    """Its PCI id."""


_NVIDIA = _Maker(("dev/nvidiactl", "sys/module/nvidia"), (_CUDA,), "0x10de")
_MAKERS = (
    _NVIDIA,
    _Maker(("dev/kfd",), (_ROCR, *_ABOVE_ROCR), "0x1002"),
    _Maker(("sys/module/i915", "sys/module/xe"), (_LEVEL_ZERO,), "0x8086"),
)


class Gpus(NamedTuple):
    variable: str
    ids: tuple[str, ...]
    others: tuple[str, ...] = ()
    """More variables that a task's libraries read, and that must agree with `variable`."""

    def selection(self, indices: Iterable[int]) -> dict[bytes, bytes]:
        """The variables of a task that has these entries of `ids`."""
        # A GPU that is shared has several entries, and CUDA refuses a list that names one twice.
        ids = list(dict.fromkeys([self.ids[index] for index in indices]))
        seen = list(map(str, range(len(ids)))) if self.variable == _ROCR else ids
        lists = {self.variable: ids} | dict.fromkeys(self.others, seen)
        return {
            name.encode(): (",".join(listed) or _NO_DEVICE.get(name, "")).encode()
            for name, listed in lists.items()
        }


def granted(env: Environment, root: Path, is_managed: bool) -> Gpus:
    """Inherited entries are opaque. With none, a batch job was given no GPU, and anyone else has NVIDIA's."""
    # Slurm sets every maker's variable unless it is told which to set, so the driver decides.
    names = list(dict.fromkeys(name for maker in _makers(root) for name in maker.variables))
    variable = next((name for name in names if _listed(env, name)), names[0])
    ids = _listed(env, variable)
    if variable == _ROCR:
        chosen = next(filter(None, (_listed(env, name) for name in _ABOVE_ROCR)), ())
        if chosen and set(chosen) <= set(map(str, range(len(ids)))):
            ids = tuple(ids[int(index)] for index in chosen)
    # Grid Engine names the devices of a resource map, as in "gpu0 gpu3", in a variable of its own.
    maps = " ".join(value for name, value in env.items() if re.fullmatch(r"SGE_HGR_(?i:\w*gpu\w*)", name))
    ids = ids or tuple(re.findall(r"(?<!\S)[A-Za-z_]*(\d+)(?!\S)", maps))
    # With NVIDIA's images, a pod that asked for no GPU is shown all of the node's.
    is_managed |= "KUBERNETES_SERVICE_HOST" in env and env.get("NVIDIA_VISIBLE_DEVICES") == "all"
    if not (ids or is_managed or any(name in env for name in names)) and variable == _CUDA:
        ids = tuple(map(str, range(_usable(_NVIDIA, root))))
    others = [name for name in _ABOVE_ROCR if name == _CUDA or (name in env and variable != _LEVEL_ZERO)]
    if variable == _CUDA and names[0] == _ROCR and _HIP not in others:
        others.append(_HIP)  # HIP reads CUDA's variable too, but not its empty list.
    return Gpus(variable, _own_share(ids, env), tuple(name for name in others if name != variable))


def offered(gpus: Gpus, number: int, root: Path, is_managed: bool) -> Gpus:
    """More than there are means that tasks share them, never that they get another job's."""
    ids = gpus.ids
    if number and not ids:
        usable = _usable(_makers(root)[0], root)
        if is_managed and usable > number:
            raise BadInput(
                f"cannot offer {count(number, 'GPU')}: this job sees {usable}, and was not told which it has",
                hint=f"set {gpus.variable} as the site advises, with --setup under a factory",
            )
        ids = tuple(map(str, range(usable if is_managed and usable else number)))
    return gpus._replace(ids=tuple(ids[index % len(ids)] for index in range(number)))


def claim_scope(env: Environment) -> str:
    """Workers of one host that agree on this mean the same device by the same id.

    A container, or a batch job or one of its tasks, may be shown only its own devices, numbered from zero.
    """
    job = [env.get(name) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")]
    where = os.stat("/dev").st_dev, env.get("_CONDOR_JOB_AD"), batch_job.place_on_node(env)
    return repr((job, where))


def _makers(root: Path) -> list[_Maker]:
    """Those whose drivers are loaded come first."""
    return sorted(_MAKERS, key=lambda maker: not any((root / sign).exists() for sign in maker.signs))


def _listed(env: Environment, variable: str) -> tuple[str, ...]:
    return tuple(takewhile(_ID.fullmatch, map(str.strip, env.get(variable, "").split(","))))


def _own_share(ids: tuple[str, ...], env: Environment) -> tuple[str, ...]:
    """Workers that one `srun` started on a node all see its GPUs, unless it bound each to its own."""
    index, copies = batch_job.place_on_node(env)
    is_bound = any(name in env for name in ("SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND"))
    is_shared = env.get("SLURM_GPUS_ON_NODE") == str(len(ids)) or "SLURM_GPUS_ON_NODE" not in env
    return ids[index::copies] if is_shared and not is_bound else ids


def _usable(maker: _Maker, root: Path) -> int:
    """A runtime counts from zero the devices that it can open."""
    devices = [
        device
        for device in (root / "dev/dri").glob("renderD*")
        if cgroups.read(root / "sys/class/drm" / device.name / "device/vendor").strip() == maker.vendor
    ]
    usable = 0
    for device in (root / "dev").glob("nvidia[0-9]*") if maker is _NVIDIA else devices:
        with contextlib.suppress(OSError):
            os.close(os.open(device, os.O_RDONLY | os.O_NONBLOCK))
            usable += 1
    return usable
