"""Shell text that the job script, the one-file worker and the ssh back end share."""

import hashlib
import os
import shlex
from collections.abc import Iterable
from pathlib import Path

from workyard.client.launch import module_command

# What follows the interpreter's name. Unlike `-m workyard`, it imports nothing from the current directory.
WORKER = shlex.join(module_command("workyard", "worker")[1:])
STOCK_WORKER = shlex.join(module_command("workyard.workqueue.dropin", "work_queue_worker")[1:])

# Sets $cache, or fails. It is not under $TMPDIR, which most batch systems make anew for each job.
# Its parent is open to everyone, so a directory that someone else made there must not be trusted.
CACHE = "${WORKYARD_NODE_CACHE:-/tmp}/workyard-cache-$(id -u)"
CLAIM_CACHE = f'cache={CACHE} && mkdir -p -m 700 "$cache" && [ -O "$cache" ] && [ ! -L "$cache" ]'

# `unpack NAME COMMAND...` runs COMMAND in a new directory, once for each node and user, and sets $unpacked.
# The link makes a copy visible only when it is whole. The lock only saves work, as a small image may lack
# flock. Cleaners of /tmp remove old files one by one. So a copy's files are listed, a copy that has lost any
# is replaced, and one that is in use is touched once a day.
UNPACK = f"""\
is_whole() {{ (cd "$unpacked" && [ -s .files ] && xargs -0 ls -d <.files) >/dev/null 2>&1; }}
unpack() {{
  {CLAIM_CACHE} || {{
    echo "$cache is not a directory of yours: set WORKYARD_NODE_CACHE to another place" >&2
    return 1
  }}
  unpacked=$cache/$1
  shift
  is_whole || (
    flock 9 2>/dev/null && [ ! -L "$unpacked" ] && rm -rf "$unpacked".copy.*
    if [ -L "$unpacked" ]; then is_whole && exit; rm -f "$unpacked"; fi
    copy=$(mktemp -d "$unpacked.copy.XXXXXX") || exit
    cd "$copy" && "$@" 9>&- && find . ! -type d ! -name '*.pyc' -print0 >.files &&
      ln -sn "$copy" "$unpacked" || rm -rf "$copy"
    [ -d "$unpacked" ]
  ) 9>"$unpacked.lock" || return
  [ -z "$(find "$unpacked/.files" -mtime +0)" ] ||
    (cd "$unpacked" && touch .files && xargs -0 touch -ac <.files) 2>/dev/null || true
}}"""


def fingerprint(files: Iterable[Path]) -> str:
    """For the NAME of `unpack`. It changes when any of the files does."""
    facts = [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    return hashlib.sha256(repr((os.uname().nodename, facts)).encode()).hexdigest()[:16]
