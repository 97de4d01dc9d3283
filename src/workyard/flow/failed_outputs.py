"""Take away what a failed or interrupted rule left, so that nobody takes it for a result."""

import contextlib
import json
import os
import secrets
from collections.abc import Container, Iterable

from workyard.flow.held import hold_failed, say_held
from workyard.flow.options import FlowOptions
from workyard.flow.rules import Rule
from workyard.journal.directory import RunDirectory
from workyard.journal.output_owners import OutputOwners, is_directory
from workyard.journal.provenance import Provenance
from workyard.manager.files.preserve.failed import keep_in_place
from workyard.manager.files.preserve.moving import move, move_aside, move_missing
from workyard.model.errors import say
from workyard.model.result import Detail
from workyard.model.units import count
from workyard.system.trees import remove

FAILED_PREFIX = "makeflow.failed."


def absolute(name: str) -> bytes:
    return os.path.join(os.getcwdb(), os.fsencode(name))


def rescue_unowned(names: list[bytes], made: OutputOwners, stocks: Container[str]) -> None:
    """A file that is there when it is first listed as an output may be the user's only copy."""
    new = made.newly_listed(names)
    moved = [
        os.fsdecode(move_aside(name))
        for name in new
        if os.access(name, os.F_OK) and os.path.isfile(name) and os.fsdecode(name) not in stocks
    ]
    made.note_listed(new)
    if moved:
        say(f"set aside {count(len(moved), 'file')} that this workflow will make anew, such as {moved[0]}")


def open_provenance(options: FlowOptions) -> Provenance:
    """The record of what the rules made. If the run has none, its journal says the same, at more cost."""
    provenance, run = Provenance(options.made_in), RunDirectory(options.directory)
    if not provenance.exists() and run.journal.exists() and os.path.isdir(options.made_in):
        from workyard.manager.files.preserve.products import products_of
        from workyard.manager.run.open_run import load

        products = []
        for entry in load(run, run.path).in_order():
            if (
                entry.result
                and entry.files
                and entry.spec.origin
                and entry.task.extra
                and entry.task.extra.outputs
            ):
                for product in products_of(entry.task.extra.outputs, entry.files, entry.result.run_s):
                    product.path = product.path.removeprefix(entry.spec.origin.path + b"/")
                    products.append(product)
        provenance.add(products)
    return provenance


def _new_place(options: FlowOptions, name: str) -> bytes:
    return os.fsencode(options.directory / "failed" / f"{name}-{secrets.token_hex(3)}")


def set_aside(number: int, rule: Rule, detail: Detail, names: list[str], options: FlowOptions) -> str:
    """Move a failed rule's outputs to a directory, beside an account of the failure, and name it."""
    directory = f"{FAILED_PREFIX}{number}"
    path = absolute(directory)
    # A sub-workflow may just have used the same name for a rule of its own.
    if os.path.lexists(path) and not rule.child:
        move(path, _new_place(options, directory))
    if detail.kept_in and is_directory(detail.kept_in):
        move_missing(detail.kept_in, path)
        with contextlib.suppress(FileExistsError):
            os.symlink(path, detail.kept_in)  # The journal's message names that place.
    os.makedirs(path, exist_ok=True)
    # No result comes from a worker that was lost.
    keep_in_place(
        path, OutputOwners(options.made_in), [(absolute(name), os.fsencode(name)) for name in names]
    )
    settings = rule.settings
    account = {
        "exit_code": detail.exit_code,
        "command": rule.command,
        "inputs": [{"dag_name": name} for name in rule.inputs],
        "outputs": [{"dag_name": name} for name in rule.outputs],
        "environment": dict(settings.environment),
        "category": settings.category,
        "resources": settings.request.amounts,
        "failure": detail.message,
    }
    with open(os.path.join(directory, "INFO.json"), "w", encoding="utf-8") as file:
        json.dump(account, file, indent=2)
    return directory


def take_unfinished(names: Iterable[str], options: FlowOptions, since: float = 0.0) -> str:
    """Take away the outputs that were touched since then. Returns where they are kept, if any are."""
    made, directory = OutputOwners(options.made_in), _new_place(options, "interrupted")
    taken = []
    for name in names:
        with contextlib.suppress(OSError):
            if os.lstat(path := absolute(name)).st_ctime >= since:
                taken.append(name)
                made.end_attempt(path)
                keep_in_place(directory, made, [(path, os.fsencode(name))])
    if options.as_stock or not options.keep_failed_outputs:
        if not options.force:
            hold_failed([directory], taken)
            say_held(taken)
        remove(directory)
    return os.path.relpath(os.fsdecode(directory)) if os.path.exists(directory) else ""
