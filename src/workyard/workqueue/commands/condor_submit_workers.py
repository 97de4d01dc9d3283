"""condor_submit_workers: submit so many workers to HTCondor, each with the one-file worker."""

from workyard.workqueue.factories.config import join_values, requirements, whole_slots
from workyard.workqueue.factories.submit import DASHED_VALUES, parser_for, submit_workers


def main(argv: list[str]) -> int:
    parser = parser_for("condor_submit_workers")
    parser.add_argument("-r", "--requirements", action="append", default=[], metavar="EXPRESSION")
    parser.add_argument("--class-ad", action="append", default=[], metavar="LINE")
    parser.add_argument("--docker-universe", metavar="IMAGE")
    parser.add_argument("--autosize", action="store_true", help="take all of a slot")
    parser.ignore("--spool", takes_value=False)
    args = parser.parse_intermixed_args(join_values(argv, DASHED_VALUES))
    directives = [*args.class_ad, *requirements(args.requirements)]
    if args.autosize:
        directives += whole_slots(args)
    if args.docker_universe:
        directives += ["universe = docker", f"docker_image = {args.docker_universe}"]
    return submit_workers("condor", args, directives)
