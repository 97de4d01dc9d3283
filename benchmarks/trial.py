"""Run one measurement in a process of its own, which can reach nothing but its own loopback.

Several peers report to public hosts by default. New network and process namespaces keep them from it,
keep their ports apart, and end all their processes when the measurement ends.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Row, Trial, all_rows
from benchmarks.peers import programs_of, python_of

_CONFINE = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
_SIOCSIFFLAGS = 0x8914
_SIOCSIFADDR = 0x8916
_IFF_UP = 1


class TrialFailed(Exception):
    pass


def measure(row: Row, trial: Trial, verbose: bool = False) -> float:
    programs = programs_of(trial.system, trial.peers)
    if not programs.is_dir():
        raise TrialFailed(f"{programs} is missing; run benchmarks/install.sh")
    words = [
        row.name,
        trial.system,
        str(int(trial.quick)),
        str(trial.cores),
        str(trial.peers),
        str(trial.batch_s),
    ]
    # The shell stays as process 1, where it reaps orphans and leaves signals their usual meaning.
    command = [
        *_CONFINE,
        "sh",
        "-c",
        '"$@"; exit',
        "sh",
        python_of(trial.system, trial.peers),
        "-m",
        __name__,
    ]
    with tempfile.TemporaryDirectory(prefix="wyb", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        (scratch / "work").mkdir()
        with (scratch / "log").open("wb") as log:
            try:
                subprocess.run(
                    [*command, *words, str(scratch / "figure")],
                    cwd=scratch / "work",
                    env=_environment(programs, scratch),
                    stdin=subprocess.DEVNULL,
                    stdout=sys.stderr if verbose else log,
                    stderr=subprocess.STDOUT,
                    timeout=row.timeout_s,
                )
            except subprocess.TimeoutExpired:
                log.write(f"\nno result in {row.timeout_s:g} s".encode())
        if not (scratch / "figure").exists():
            raise TrialFailed((scratch / "log").read_text(errors="replace")[-1500:])
        return float((scratch / "figure").read_text())


def _environment(programs: Path, scratch: Path) -> dict[str, str]:
    return {
        **os.environ,
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(Path(__file__).resolve().parent.parent),
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "WORKYARD_HOME": str(scratch / "home"),
        "CATALOG_HOST": "",
        # An install by pip has bytecode. One from a checkout would otherwise compile at each start.
        "PYTHONDONTWRITEBYTECODE": "",
        "RAY_USAGE_STATS_ENABLED": "0",
        "OMP_NUM_THREADS": "1",
    }


def _inside(
    row_name: str, system: str, quick: str, cores: str, peers: str, batch_s: str, figure: str
) -> None:
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        # getaddrinfo offers no IPv4 address to a host that has only 127.0.0.1.
        second = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton("127.0.0.2"))
        fcntl.ioctl(control, _SIOCSIFADDR, second)
    row = all_rows()[row_name]
    trial = Trial(system, quick == "1", int(cores), Path(peers), float(batch_s))
    value = {**row.systems, **row.references}[system](trial)
    Path(figure).write_text(repr(float(value)))


if __name__ == "__main__":
    _inside(*sys.argv[1:])
