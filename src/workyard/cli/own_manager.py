"""A program's own manager: run as a module with LISTEN_FD CLIENT_FD, and its settings on stdin."""

import os
import socket
import sys

from workyard.system.collector import collector_paused

with collector_paused():
    import msgspec
    import uvloop

    from workyard.manager.process import embedded
    from workyard.model.settings import ManagerSettings
    from workyard.workqueue.plug_in import stock_server


async def _main() -> None:
    settings = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=ManagerSettings)
    listener, client = (socket.socket(fileno=int(word)) for word in sys.argv[1:3])
    await embedded(settings, listener, client, stock_server)
    # The program is waiting for this exit, and a thread stuck on a filesystem must not hold it up.
    os._exit(0)


uvloop.run(_main())
