"""Run a command on the host that its ssh://HOST/NAME names. Its words travel as data, past every shell."""

import os
import queue
import shutil
import sys

from workyard.client.remote.address import SshAddress
from workyard.client.remote.link import Link
from workyard.client.remote.protocol import STDOUT, Passed
from workyard.observe.logs import OutputWriter


def run(words: list[str], text: str) -> int:
    address, at = SshAddress.parse(text), words.index(text)
    words = [*words[:at], *filter(None, [address.name]), *words[at + 1 :]]
    out, errors = OutputWriter(sys.stdout), OutputWriter(sys.stderr)
    printed: queue.Queue[Passed | None] = queue.Queue()
    link = Link(address)
    try:
        link.on_passed = printed.put
        columns = shutil.get_terminal_size((0, 0)).columns
        status = link.start("run", list(map(os.fsencode, words)), columns, returns=int, in_order=False)
        status.add_done_callback(lambda _: printed.put(None))
        while passed := printed.get():
            (out if passed.stream == STDOUT else errors).write(passed.data)
        return int(status.result())
    finally:
        link.close()
