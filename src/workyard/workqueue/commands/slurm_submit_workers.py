"""slurm_submit_workers: submit so many workers to Slurm, as one job array."""

from workyard.workqueue.factories.config import join_values, stated
from workyard.workqueue.factories.submit import DASHED_VALUES, parser_for, submit_workers


def main(argv: list[str]) -> int:
    parser = parser_for("slurm_submit_workers")
    parser.add_argument("-p", "--parameters", action="append", default=[], help="options for sbatch")
    parser.ignore("-j", takes_value=False)
    args = parser.parse_intermixed_args(join_values(argv, DASHED_VALUES | {"-p": "--parameters"}))
    return submit_workers("slurm", args, args.parameters + ([] if stated(args.cores) else ["--exclusive"]))
