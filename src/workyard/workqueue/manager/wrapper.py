"""The shell around a command that gives it, on a stock worker, the conventions of a Workyard one.

A stock worker merges stderr into stdout, always uses a sandbox, discards what is left there, and hands
out its cache's own files. Work Queue tasks expect just that, and are not wrapped.
"""

import os
import re
import shlex
from collections.abc import Sequence

from workyard.blobs.sandbox_rules import is_strict, needs_sandbox
from workyard.model.task import Origin, Place, Spec, Task, script_of
from workyard.shell import portable

PREFIX = b".workyard-"
STDERR = PREFIX + b"stderr"
CENSUS = PREFIX + b"census"
"""The sandbox's files before the command, an empty name, and its files afterwards; each ends in a NUL.

Files that it wrote beside its directory are among them, as `../NAME`.
"""
INSIDE = b"sandbox"
"""Stock's sandboxes share a parent, so a task runs one level down, where what goes to `..` is its own."""

# Only shell built-ins run unless there is something to list.
_LOOK = b"""wy_look() { for wy_name in * .[!.]* ..?*; do case $wy_name in cctools-temp-*|.workyard-*) ;; *)
if [ -e "$wy_name" ]; then find . ! -type d ! -path './cctools-temp-*' ! -path './.workyard-*' -print0
return; fi;; esac; done; }"""
_LOOK_ABOVE = (
    b"""for wy_name in ../* ../.[!.]* ../..?*; do
case $wy_name in ../%s|../cctools-temp-*|../.workyard-*) ;; *)
[ -e "$wy_name" ] && find "$wy_name" ! -type d -print0;; esac; done"""
    % INSIDE
)


def quote(text: bytes) -> bytes:
    return os.fsencode(shlex.quote(os.fsdecode(text)))


def is_bare(spec: Spec) -> bool:
    """Whether it asks for just what a stock worker does, and so needs no wrapper."""
    return spec.stock_shell and spec.merge_stderr and spec.numbered_sandbox


def is_fenced(spec: Spec, task: Task) -> bool:
    """Whether writing to `..` fails the task."""
    scratch = task.extra is not None and task.extra.outputs == []
    return spec.place is Place.AUTO and not (spec.numbered_sandbox or spec.coprocess or scratch)


def wrap(spec: Spec, task: Task, copies: Sequence[tuple[bytes, bytes]]) -> bytes:
    """`copies` pairs the sandbox name of each cached input with the name that the task knows it by."""
    unset = [name for name, value in spec.env.items() if value is None and re.fullmatch(rb"(?!\d)\w+", name)]
    steps = [b"unset " + b" ".join(unset)] if unset else []
    if is_bare(spec):
        return b"\n".join([*steps, task.body])
    command = task.body if task.extra and task.extra.workdir else script_of(task)
    if not spec.stock_shell:
        command = portable.for_sh(command, spec.shell, spec.pipefail, spec.ok_exit)
    steps += [b"exec 2>>" + STDERR, b"wy_run() { eval %s; }" % quote(command)]
    if spec.origin and not needs_sandbox(spec, task, sees_origin=True):
        steps.append(_in_origin(spec.origin))
    if spec.place is Place.ORIGIN:
        steps.append(b"echo 'this worker does not see the directory of the run' >&2; exit 126")
    top = b"../" if (fenced := is_fenced(spec, task)) else b""
    if fenced:
        steps.append(b"{ [ -d %s ] || mkdir %s; } && cd ./%s || exit 126" % (INSIDE, INSIDE, INSIDE))
    for source, name in copies:
        parent = b"mkdir -p ./%s && " % quote(os.path.dirname(name)) if b"/" in name else b""
        steps.append(b"%scp -RpT %s ./%s || exit 126" % (parent, top + source, quote(name)))
    strict, outputs = is_strict(spec, task), (task.extra and task.extra.outputs) or ()
    parents = {os.path.dirname(output.name) for output in outputs if output.staged} - {b""}
    directories = (
        sorted(parents) if spec.place is Place.AUTO else task.extra.directories if task.extra else []
    )
    steps += [b"mkdir -p ./%s || exit 126" % quote(name) for name in directories]
    tests = [b"[ -e ./%s ]" % quote(output.name) for output in outputs if output.staged]
    if not fenced and not tests:
        return b"\n".join([*steps, b"wy_run"])
    steps += [_LOOK, b"wy_look >%s" % (top + CENSUS) if strict else b"", b"(wy_run); wy_exit=$?"]
    checks = [_LOOK_ABOVE] if fenced else []
    if strict or tests:
        checks.append(b"%s || { printf '\\0'; wy_look; }" % (b" && ".join(tests) or b"false"))
    return b"\n".join([*steps, b"{", *checks, b"} >>" + top + CENSUS, b"exit $wy_exit"])


def _in_origin(origin: Origin) -> bytes:
    """The evidence is that of `system.shared_directory.sees`."""
    path, boot_id = quote(origin.path), quote(origin.boot_id.encode())
    same_host = b'read wy_boot </proc/sys/kernel/random/boot_id && [ "$wy_boot" = %s ]' % boot_id
    identity = b'[ "$(stat -Lc %%d:%%i %s 2>&-)" = %d:%d ]' % (path, origin.device, origin.inode)
    marked = b"[ -e %s ] || " % quote(os.path.join(origin.path, origin.marker)) if origin.marker else b""
    return b"if %s{ %s && %s; }; then cd %s && wy_run; exit; fi" % (marked, same_host, identity, path)


def read_census(census: bytes) -> tuple[set[bytes], list[bytes], list[bytes]]:
    """The files that were there before the command, those afterwards, and those beside its directory."""
    names = [name.removeprefix(b"./") for name in census.split(b"\0")]
    middle = names.index(b"") if b"" in names else len(names)
    strays = [name for name in names if name.startswith(b"../")]
    return set(names[:middle]), [name for name in names[middle:] if name], strays
