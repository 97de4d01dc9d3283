"""Snakemake's command line, with all that a worker can do once for every job done on import.

Nothing here reads a workflow, so a fork of this process is as good as a new Snakemake.
"""

import argparse

import platformdirs  # noqa: F401
import smart_open  # noqa: F401
import yte  # noqa: F401
from snakemake import cli
from snakemake.exceptions import print_exception

from workyard.snakemake import marks

# This finds and imports the plug-ins.
_parser = cli.get_argument_parser()
_from_environment = _parser.parse_args([])


def main(arguments: list[str]) -> bool:
    """Whether the job succeeded. Call it once in a process."""
    # The parser's own method would look at the environment again, for longer than all the rest takes.
    args, unknown = argparse.ArgumentParser.parse_known_args(_parser, arguments, _from_environment)
    if unknown:
        _parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    # The limit's timer would keep the process for a second.
    args.max_jobs_per_timespan = None
    marks.keep_if_in_job()
    try:
        return bool(cli.args_to_api(args, _parser))
    except Exception as error:
        print_exception(error)
        return False
