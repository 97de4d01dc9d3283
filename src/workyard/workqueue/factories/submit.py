"""What slurm_submit_workers and condor_submit_workers share: submit so many workers, once."""

import argparse
import contextlib
import math
import re
import tempfile
from dataclasses import replace
from pathlib import Path

from workyard.auth.tickets import issue_ticket
from workyard.catalog import registry
from workyard.client.session.connection import Connection
from workyard.factory.backends import open_backend
from workyard.factory.bundle import build_worker
from workyard.factory.directory import make_root
from workyard.factory.link import ticket_for
from workyard.factory.script import Launch
from workyard.factory.settings import read_settings, split_words, whole_number
from workyard.factory.sizes import JobShape
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.resources import Resources, larger
from workyard.model.units import count
from workyard.workqueue.factories.config import is_insecure, stated
from workyard.workqueue.factories.target import Target
from workyard.workqueue.options import StockParser

DASHED_VALUES = {"-E": "--worker-options"}
_FOR_WORKER = (
    ("-w", "--tcp-window-size"),
    ("-i", "--min-backoff"),
    ("-b", "--max-backoff"),
    ("-z", "--disk-threshold"),
    ("-A", "--arch"),
    ("-O", "--os"),
    ("-s", "--workdir"),
)


def parser_for(program: str) -> StockParser:
    parser = StockParser(program, "Submit workers to the batch system.")
    add = parser.add_argument
    add("words", nargs="+", metavar="[HOST PORT] COUNT")
    add("-M", "-N", "--manager-name", "--master-name", "--name", metavar="REGEX")
    add("-C", "--catalog", metavar="HOST:PORT")
    add("-t", "--timeout", default="900", metavar="TIME", help="how long a worker may be idle")
    add("-P", "--password", metavar="FILE")
    add("--ssl", action="store_true")
    for flag in ("--cores", "--memory", "--disk", "--gpus"):
        add(flag, metavar="N")
    add("--scratch-dir", metavar="DIR")
    add("-E", "--worker-options", default="", metavar="OPTIONS")
    for flags in _FOR_WORKER:
        add(*flags, help="passed to the worker")
    return parser


def submit_workers(on: str, args: argparse.Namespace, directives: list[str]) -> int:
    *address, number = args.words
    number = whole_number(number, "the number of workers", least=1)
    target = Target.read(args.manager_name, address, args.catalog, args.password)
    if on == "condor" and address[:1] == ["localhost"]:
        raise BadInput("to a job, localhost is the node that it runs on", hint="give this machine's name")
    passed = [
        f"{flag}={value}" for _, flag in _FOR_WORKER if (value := vars(args)[flag[2:].replace("-", "_")])
    ]
    settings = read_settings(
        on,
        **{name: stated(vars(args)[name]) for name in ("cores", "memory", "disk", "gpus")},
        idle_timeout=args.timeout,
        directives=directives,
        worker_options=[
            *passed,
            *["--ssl"] * args.ssl,
            *["--insecure"] * is_insecure(),
            *split_words(args.worker_options, "-E"),
        ],
        scratch=args.scratch_dir,
    )
    open_backend(settings, "", Path()).check()
    directory = Path(tempfile.mkdtemp(prefix="submitted-", dir=make_root(settings)))
    backend = open_backend(replace(settings, time=math.inf), "wqWorker", directory)
    backend.logs.mkdir()
    launch = target.launch()
    if backend.ships == "always":
        backend.worker_file = build_worker(directory.parent / "workers")
        launch = _without_shared_home(target)
    size = larger(settings.size, Resources(cores=1))
    for done in range(0, number, backend.most_at_once):
        backend.submit(JobShape(size), min(number - done, backend.most_at_once), launch)
    print(f"Submitted {count(number, 'worker')}. Their logs go to {backend.logs}")
    return 0


def _without_shared_home(target: Target) -> Launch:
    """Such a worker needs the password or a ticket, and a ticket is for one name."""
    if target.password is not None:
        return target.launch()
    if target.address:
        with contextlib.suppress(WorkyardError), Connection(target.label) as manager:
            return target.launch(ticket=ticket_for(manager.run))
    elif run := next((run for run in registry.managers() if run.name == target.pattern), None):
        return target.launch(run.name, ticket_for(run))
    elif re.fullmatch(r"[\w-]+", target.pattern):
        return target.launch(target.pattern, issue_ticket(target.pattern, []).text())
    return target.launch()
