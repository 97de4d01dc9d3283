"""Take away what a failed or interrupted rule left, so that nobody takes it for a result."""

import contextlib
import json
import os
import secrets
import shutil
from collections.abc import Container

from workyard.flow.outputs import remove
from workyard.flow.rules import Rule
from workyard.journal.made import Made, is_directory
from workyard.model.errors import say
from workyard.model.result import Detail
from workyard.model.units import count

FAILED_PREFIX = "makeflow.failed."
_REPLACED = ".workyard-replaced"


def absolute(name: str) -> bytes:
    return os.path.join(os.getcwdb(), os.fsencode(name))


def rescue_strangers(names: list[bytes], made: Made, stocks: Container[str]) -> None:
    """A file that is there when it is first listed as an output may be the user's only copy."""
    new, moved = made.newly_listed(names), []
    for name in (os.fsdecode(name) for name in new if os.access(name, os.F_OK)):
        if os.path.isfile(name) and name not in stocks:
            parent, base = os.path.split(name)
            os.makedirs(os.path.join(parent, _REPLACED), exist_ok=True)
            target = os.path.join(parent, _REPLACED, base)
            moved.append(f"{target}.{secrets.token_hex(3)}" if os.path.lexists(target) else target)
            os.rename(name, moved[-1])
    made.note_listed(new)
    if moved:
        say(f"set aside {count(len(moved), 'file')} that this workflow will make anew, such as {moved[0]}")


def set_aside(number: int, rule: Rule, detail: Detail, names: list[str], made: Made) -> str:
    """Move a failed rule's outputs to a directory, beside an account of the failure, and name it."""
    directory = f"{FAILED_PREFIX}{number}"
    if not rule.child:  # A sub-workflow may just have used the same name for a rule of its own.
        remove(directory)
    os.makedirs(directory, exist_ok=True)
    for name in names:
        target = os.path.join(directory, *(part.replace("..", "__") for part in name.split("/")))
        if is_directory(path := absolute(name)):
            made.clear(path, os.fsencode(target))
        elif os.path.isfile(name) or os.path.islink(name):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            shutil.move(name, target)
    settings = rule.settings
    amounts = {
        "cores": settings.cores,
        "memory": settings.memory_mb,
        "disk": settings.disk_mb,
        "gpus": settings.gpus,
    }
    account = {
        "exit_code": detail.exit_code,
        "command": rule.command,
        "inputs": [{"dag_name": name} for name in rule.inputs],
        "outputs": [{"dag_name": name} for name in rule.outputs],
        "environment": dict(settings.environment),
        "category": settings.category,
        "resources": {name: amount for name, amount in amounts.items() if amount is not None},
        "failure": detail.message,
    }
    with open(os.path.join(directory, "INFO.json"), "w", encoding="utf-8") as file:
        json.dump(account, file, indent=2)
    return directory


def discard(names: list[str], made: Made, since: float = 0.0) -> None:
    """Delete the outputs that were touched since then."""
    for path in map(absolute, names):
        with contextlib.suppress(OSError):
            if os.lstat(path).st_ctime < since:
                continue
            if is_directory(path):
                made.end_attempt(path)
                made.clear(path)
            elif os.path.isfile(path) or os.path.islink(path):
                os.unlink(path)
