"""Run a command on the host that its ssh://HOST/NAME names. Its words travel as data, past every shell."""

import contextlib
import functools
import os
import queue
import shutil
import sys
import threading

from workyard.client.remote.address import SshAddress
from workyard.client.remote.link import Link, LinkLost
from workyard.client.remote.protocol import STDOUT, Passed
from workyard.model.errors import say
from workyard.observe.logs import OutputWriter
from workyard.system.process_limit import start_thread


def run(words: list[str], text: str, reads_input: bool) -> int:
    """`text` is the address among the words."""
    with contextlib.closing(Link(SshAddress.parse(text))) as link:
        if reads_input:
            start_thread(functools.partial(_pass_input, link))
        return _run(link, words, reads_input)


def wait(words: list[str], text: str, ids: list[int], catalog: str | None) -> int:
    """`workyard wait`, which outlasts a link, and then brings here the outputs that were left to come."""
    from workyard.observe.remote_outputs import collect

    link = Link(SshAddress.parse(text))
    while True:
        with contextlib.closing(link), contextlib.suppress(LinkLost):
            status = _run(link, words)
            is_whole = status > 1 or collect(link, ids, catalog)
            return status or int(not is_whole)
        link = Link.again(link.address, say, threading.Event())


def _pass_input(link: Link) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, 1 << 16):
            link.start("feed", data)
    link.start("feed", b"")


def _run(link: Link, words: list[str], reads_input: bool = False) -> int:
    at = words.index(link.address.text)
    words = [*words[:at], *filter(None, [link.address.name]), *words[at + 1 :]]
    out, errors = OutputWriter(sys.stdout), OutputWriter(sys.stderr)
    printed: queue.SimpleQueue[Passed | None] = queue.SimpleQueue()
    link.on_passed = printed.put
    # The workers that `serve` starts would inherit the variable.
    columns = 0 if words[0] == "serve" else shutil.get_terminal_size((0, 0)).columns
    status = link.start(
        "run", list(map(os.fsencode, words)), columns, reads_input, returns=int, in_order=False
    )
    status.add_done_callback(lambda _: printed.put(None))
    while passed := printed.get():
        (out if passed.stream == STDOUT else errors).write(passed.data)
    return int(status.result())
