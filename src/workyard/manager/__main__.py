"""A program's own manager: `python -m workyard.manager LISTEN_FD CLIENT_FD`, with Settings on stdin."""

import os
import socket
import sys

import msgspec
import uvloop

from workyard.manager.process import embedded
from workyard.model.settings import ManagerSettings


async def _main() -> None:
    settings = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=ManagerSettings)
    listener, client = (socket.socket(fileno=int(word)) for word in sys.argv[1:3])
    await embedded(settings, listener, client)
    # The program is waiting for this exit, and a thread stuck on a filesystem must not hold it up.
    os._exit(0)


uvloop.run(_main())
