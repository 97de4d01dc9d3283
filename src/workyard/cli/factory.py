"""workyard factory: start workers on demand through a batch system."""

import argparse
import shutil
import tempfile
from pathlib import Path

from workyard.factory import flags
from workyard.model.errors import BadInput, say
from workyard.model.settings import check_name
from workyard.model.units import parse_duration_s


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the run to serve; it need not exist yet")
    parser.add_argument("--catalog", metavar="HOST[:PORT]", help="also look for the run in this catalog")
    parser.add_argument("--exit-after", metavar="TIME", help="exit after this long without a manager")
    parser.add_argument("--dry-run", action="store_true", help="print the job script, and submit nothing")
    parser.add_argument(
        "--write-worker", metavar="FILE", type=Path, help="write the one-file worker and exit"
    )
    flags.add_arguments(parser, prefix="")


def run(args: argparse.Namespace) -> int:
    if args.write_worker:
        return _write_worker(args.write_worker)
    factory = flags.from_args(args)
    if factory is None or args.name is None:
        raise BadInput("a factory needs a run's name and --on", hint="workyard factory NAME --on slurm")
    check_name(args.name)
    if args.dry_run:
        print(factory.script(args.name), end="")
        return 0

    from workyard.factory.link import ManagerLink
    from workyard.factory.runner import FactoryLoop

    factory.check()
    runner = FactoryLoop(factory.settings, ManagerLink(args.name, catalog=args.catalog))
    if args.exit_after is not None:
        runner.exit_after_s = parse_duration_s(args.exit_after, "--exit-after")
    runner.run_in_foreground()
    return 0


def _write_worker(target: Path) -> int:
    from workyard.factory.bundle import build_worker

    with tempfile.TemporaryDirectory() as scratch:
        say(
            f"wrote {shutil.copy(build_worker(Path(scratch)), target)}: run it as you would `workyard worker`"
        )
    return 0
