"""Inputs that the worker gets for itself: from a URL, or by running a command."""

import fcntl
import http.client
import os
import shlex
import shutil
import string
import subprocess
import urllib.parse
import urllib.request

from workyard.model.errors import WorkyardError
from workyard.model.reports import ending, last_words, show_names
from workyard.model.task import Input
from workyard.worker.machine import disk

_SILENCE_S = 60


def obtain(file: Input, entry: bytes, scratch: bytes) -> bytes:
    """The content's path, under the cache's directory `entry`. Of several slots, only the first gets it."""
    content, draft = entry + b"/content", entry + b"/draft"
    os.makedirs(entry, exist_ok=True)
    with open(entry + b"/lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.lexists(content):
            disk.remove(draft)
            if file.url:
                _download(file.url, draft)
            else:
                _generate(file, draft, scratch)
            os.rename(draft, content)
    return content


def _download(url: str, path: bytes) -> None:
    try:
        quoted = urllib.parse.quote(os.fsencode(url), safe=string.punctuation)
        with urllib.request.urlopen(quoted, timeout=_SILENCE_S) as response, open(path, "wb") as file:
            shutil.copyfileobj(response, file, 1 << 20)
            if getattr(response, "length", 0):
                raise OSError("the transfer was cut short")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise WorkyardError(f"cannot download {url!r}: {error}") from None


def _generate(file: Input, path: bytes, scratch: bytes) -> None:
    command = file.command.replace(b"%%", os.fsencode(shlex.quote(os.fsdecode(path))))
    ran = subprocess.run(command, shell=True, cwd=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if ran.returncode or not os.path.exists(path):
        how = f"ended with {ending(ran.returncode)}" if ran.returncode else "made no file"
        raise WorkyardError(
            f"the command for the input {show_names([file.name])} {how}\n{last_words(ran.stderr)}"
        )
