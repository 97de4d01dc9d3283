import os
import subprocess
import sys
from contextlib import contextmanager

from benchmarks.systems import Cluster


class Mpi4py(Cluster):
    def __init__(self, executor):
        self.submit = executor.submit


@contextmanager
def start(trial):
    # The ranks share the cores with the program, and are root in the trial's namespace.
    allowed = "OMPI_MCA_rmaps_base_oversubscribe", "OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"
    os.environ.update(dict.fromkeys(allowed, "1"))
    # Open MPI will not start with loopback alone. This interface leads nowhere outside the namespace.
    for words in (
        "link add type veth",
        "addr add 10.0.0.1/24 dev veth0",
        "link set veth0 up",
        "link set veth1 up",
    ):
        subprocess.run(["ip", *words.split()], check=True)
    from mpi4py.futures import MPIPoolExecutor

    with MPIPoolExecutor(trial.cores, main=False, path=sys.path) as executor:
        yield Mpi4py(executor)
