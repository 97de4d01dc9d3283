"""A task's environment: the program's or else the worker's, adjusted to the task's share of the machine."""

import functools
import math
import time

from workyard.model.resources import KINDS, POSITIONAL
from workyard.model.task import Spec, Task, show_id, start_number
from workyard.system.environment import is_workers_own, unpack
from workyard.worker.machine.variables import split_claims
from workyard.worker.machine.workspace import MARK
from workyard.worker.task.hosts import this_host, with_hosts
from workyard.worker.task.progress_file import Order

Variables = dict[bytes, bytes]

_THREAD_COUNTS = (
    b"OMP_NUM_THREADS",
    b"MKL_NUM_THREADS",
    b"OPENBLAS_NUM_THREADS",
    b"NUMEXPR_NUM_THREADS",
    b"GOMAXPROCS",
    b"JULIA_NUM_THREADS",
    b"NUMBA_NUM_THREADS",
    b"RAYON_NUM_THREADS",
    b"POLARS_MAX_THREADS",
    b"LOKY_MAX_CPU_COUNT",
)
_INHERITED_THREAD_COUNTS = (
    b"BLIS_NUM_THREADS",
    b"CUBACORES",
    b"OMP_THREAD_LIMIT",
    b"PYTHON_CPU_COUNT",
    b"ROOT_MAX_THREADS",
    b"TF_LOOP_PARALLEL_ITERATIONS",
    b"TF_NUM_THREADS",
)
"""Reset only if the batch system set them for the whole job."""


@functools.lru_cache(maxsize=4)
def _merged(workers: tuple[tuple[bytes, bytes], ...], program_env: bytes) -> Variables:
    claims, own = split_claims(dict(workers))
    if not program_env:
        return own

    def stays(name: bytes) -> bool:
        return name == MARK if claims.is_local else name in claims.kept or is_workers_own(name)

    added = {name: value for name, value in own.items() if name in claims.added}
    programs = {name: value for name, value in unpack(program_env).items() if not stays(name)}
    return added | programs | {name: value for name, value in own.items() if stays(name)}


def _sizes(order: Order, spec: Spec) -> Variables:
    """A task that states no memory or disk is told its share. Stock tells only what is reserved."""
    amounts = dict(order.allocation.amounts)
    if not (spec.stock_variables or spec.stock_shell):
        shares = {"memory": order.share_mb, "disk": order.disk_share_mb}
        amounts = dict.fromkeys(POSITIONAL, 0) | amounts
        amounts |= {name: share for name, share in shares.items() if not spec.request.get(name)}
    sizes = {name.upper().encode(): str(amount).encode() for name, amount in amounts.items() if name in KINDS}
    return (
        sizes | {b"OMP_NUM_THREADS": sizes[b"CORES"]} if spec.stock_variables and b"CORES" in sizes else sizes
    )


def deadline_of(order: Order, spec: Spec, began: float) -> float:
    """In Unix seconds, for an attempt that began at that monotonic time. Infinite if it has none."""
    return min(order.deadline, began + (spec.timeout_s or math.inf)) - time.monotonic() + time.time()


def attempt_variables(task: Task, deadline: float) -> Variables:
    variables = {b"WORKYARD_TASK": show_id(task.id).encode(), b"WORKYARD_ATTEMPT": b"%d" % start_number(task)}
    if deadline < math.inf:
        variables[b"WORKYARD_DEADLINE"] = b"%d" % deadline
    return variables


def task_environment(base: Variables, order: Order, spec: Spec, workspace: bytes) -> Variables:
    allocation, base = order.allocation, _merged(tuple(base.items()), spec.program_env)
    counts = (*_THREAD_COUNTS, *(name for name in _INHERITED_THREAD_COUNTS if name in base))
    sizes = _sizes(order, spec)
    shared = (
        base | spec.inherited_env | dict.fromkeys(counts, b"%d" % max(1, allocation.cores)) | order.devices
    )
    shared |= sizes
    if spec.hosts:
        shared = with_hosts(shared, spec.hosts, workspace) | dict.fromkeys(counts, b"1")
    elif spec.states_nodes and not spec.function:
        shared = with_hosts(shared, (this_host(allocation.cores),), workspace)
    for name in (b"WORKYARD_TASK", b"WORKYARD_ATTEMPT", b"WORKYARD_DEADLINE", b"WORKYARD_CHECKPOINT"):
        shared.pop(name, None)  # The program or the worker may itself be a task.
    if spec.stock_variables:
        shared.pop(b"DISPLAY", None)
    variables = {name: value for name, value in (shared | spec.env).items() if value is not None}
    if spec.stock_variables:
        variables |= sizes
        variables |= order.devices if allocation.gpus else {}
        variables[b"WORK_QUEUE_SANDBOX"] = workspace
    return variables
