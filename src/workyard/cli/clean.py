"""workyard clean: remove the journals and stored output of this directory's old runs."""

import argparse
import shutil

from workyard.model.errors import printable
from workyard.model.units import MB, count, parse_duration_s, show_size
from workyard.observe.clean import chosen, reason_to_keep, size_bytes, which_are_running


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="by default, each run whose tasks all succeeded"
    )
    parser.add_argument("--all", action="store_true", help="also those that could be resumed")
    parser.add_argument("--older-than", default="0", metavar="TIME", help="only those untouched for, say, 7d")
    parser.add_argument("-n", "--dry-run", action="store_true", help="only say what would go")


def run(args: argparse.Namespace) -> int:
    older_than_s = parse_duration_s(args.older_than, "--older-than")
    verb, sizes, kept = "would remove" if args.dry_run else "removed", [], 0
    directories = chosen(args.names)
    for directory, is_running in zip(directories, which_are_running(directories), strict=True):
        name = printable(directory.path.name)
        if (
            reason := "it is running"
            if is_running
            else reason_to_keep(directory, older_than_s, args.all or bool(args.names))
        ):
            kept += 1
            print(f"kept {name}: {reason}")
            continue
        sizes.append(size_bytes(directory))
        if not args.dry_run:
            shutil.rmtree(directory.path)
        print(f"{verb} {name}")
    print(f"{verb} {count(len(sizes), 'run')}, {show_size(sum(sizes) / MB)}")
    return int(bool(args.names and kept))
