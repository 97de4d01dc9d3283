"""A task's environment: the worker's, adjusted to the task's share of the machine."""

from workyard.model.task import Spec
from workyard.worker.ledger import Order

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


def task_environment(base: Variables, order: Order, spec: Spec, workspace: bytes) -> Variables:
    allocation = order.allocation
    counts = (*_THREAD_COUNTS, *(name for name in _INHERITED_THREAD_COUNTS if name in base))
    amounts = {
        b"CORES": allocation.cores,
        b"OMP_NUM_THREADS": allocation.cores,
        b"MEMORY": allocation.memory_mb,
        b"DISK": allocation.disk_mb,
        b"GPUS": allocation.gpus,
    }
    sizes = {name: b"%d" % amount for name, amount in amounts.items() if amount > 0}
    shared = base | spec.inherited_env | dict.fromkeys(counts, b"%d" % max(1, allocation.cores)) | order.gpus
    if spec.size_variables:
        shared |= sizes
    if spec.work_queue:
        shared.pop(b"DISPLAY", None)
    variables = {name: value for name, value in (shared | spec.env).items() if value is not None}
    if spec.work_queue:
        variables |= sizes
        variables |= order.gpus if allocation.gpus else {}
        variables[b"WORK_QUEUE_SANDBOX"] = workspace
    return variables
