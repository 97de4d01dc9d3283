"""The flags that `workyard flow` and `makeflow` spell alike."""

import argparse
from typing import TYPE_CHECKING, Any

from workyard.model.units import parse_duration_s, parse_size_mb, whole_number

if TYPE_CHECKING:
    from workyard.flow.options import FlowOptions
    from workyard.flow.rules import Format

CLEANING = ("all", "intermediates", "outputs")


def add_argument_flags(parser: argparse.ArgumentParser, files: list[str], defines: list[str]) -> None:
    """Both go to `args.arguments`, in the order given."""
    for flags, kind, metavar, text in (
        (files, "file", "FILE", "a JX object of names and their values"),
        (
            defines,
            "define",
            "NAME=EXPR",
            "one name; a later one beats an earlier, and all beat the file's own",
        ),
    ):
        tag = lambda value, kind=kind: (kind, value)  # noqa: E731
        parser.add_argument(
            *flags, dest="arguments", action="append", default=[], type=tag, metavar=metavar, help=text
        )


def add_format_flags(parser: argparse.ArgumentParser) -> None:
    for form in ("classic", "json", "jx"):
        parser.add_argument(
            f"--{form}",
            dest="format",
            action="store_const",
            const=form,
            help=f"the file is in the {form} format",
        )
    add_argument_flags(parser, ["--jx-args", "--jx-context"], ["--jx-define"])


def chosen_format(args: argparse.Namespace, default: "Format") -> "Format":
    return "jx" if args.arguments and args.format != "classic" else args.format or default


def add_shared_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_format_flags(parser)
    add("--local-cores", type=whole_number, metavar="N", help="cores for rules that run on this machine")
    add("--local-memory", metavar="SIZE", help="memory for them")
    add("--local-disk", metavar="SIZE", help="disk for them")
    add(
        "--shared-fs",
        action="append",
        default=[],
        metavar="DIR",
        help="workers use absolute names under DIR in place",
    )
    add("--send-environment", action="store_true", help="give remote rules this shell's environment")
    add("--skip-file-check", action="store_true", help="start even if source files are missing")
    add(
        "--wait-for-files-upto",
        metavar="TIME",
        help="how long to wait for a late output (default: 5s if remote)",
    )
    add("-z", "--zero-length-error", action="store_true", help="an empty output fails its rule")
    add("--do-not-save-failed-output", action="store_true", help="delete a failed rule's outputs")
    add(
        "--force",
        action="store_true",
        help="in deleting an output directory, keep nothing that appeared as its rule ran",
    )
    add("--sandbox", action="store_true", help="run local rules too in a directory with only their inputs")
    add = parser.add_argument_group("wrappers and containers").add_argument
    add("--wrapper", action="append", default=[], metavar="COMMAND", help="run each command under this")
    add("--wrapper-input", action="append", default=[], metavar="FILE", help="a file that the wrapper needs")
    add(
        "--wrapper-output",
        action="append",
        default=[],
        metavar="FILE",
        help="one that it makes; %%%% is the rule",
    )
    add("--singularity", default="", metavar="IMAGE", help="run each command in this Apptainer image")
    add("--docker", default="", metavar="IMAGE", help="run each command in this Docker image")
    add(
        "--singularity-opt",
        "--docker-opt",
        action="append",
        default=[],
        metavar="WORDS",
        help="the runtime's flags",
    )


def shared_options(
    args: argparse.Namespace, path: str, form: "Format", remote: bool, names: dict[str, Any] | None = None
) -> "FlowOptions":
    """`form` is the format unless the flags say another. `names` are for JX, before those of the flags."""
    from workyard.flow.load import evaluate_arguments
    from workyard.flow.options import FlowOptions, RemoteWorkers
    from workyard.flow.wrappers import Wrapping

    pool = RemoteWorkers(
        shared=tuple(args.shared_fs),
        send_environment=args.send_environment,
    )
    wait = args.wait_for_files_upto
    return FlowOptions(
        path=path,
        format=chosen_format(args, form),
        arguments=evaluate_arguments(args.arguments, names),
        pool=pool if remote else None,
        wrapping=Wrapping(
            wrappers=tuple(args.wrapper),
            inputs=tuple(args.wrapper_input),
            outputs=tuple(args.wrapper_output),
            singularity=args.singularity,
            docker=args.docker,
            container_options=tuple(args.singularity_opt),
        ),
        local_cores=args.local_cores,
        local_memory_mb=parse_size_mb(args.local_memory or 0, "--local-memory"),
        local_disk_mb=parse_size_mb(args.local_disk or 0, "--local-disk"),
        output_wait_s=None if wait is None else parse_duration_s(wait, "--wait-for-files-upto"),
        check_sources=not args.skip_file_check,
        refuse_empty_outputs=args.zero_length_error,
        keep_failed_outputs=not args.do_not_save_failed_output,
        force=args.force,
        sandbox=args.sandbox,
    )
