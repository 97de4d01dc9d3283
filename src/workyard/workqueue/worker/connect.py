"""Connect to a stock manager, and serve it for as long as it lasts."""

import asyncio
import socket

from workyard.catalog.discovery import Found
from workyard.model.errors import ProtocolError, Refused, Unreachable, WorkyardError
from workyard.system import threads
from workyard.worker.lifecycle import WorkerProcess
from workyard.workqueue.wire import orders
from workyard.workqueue.wire.lines import PROTOCOL, version_problem
from workyard.workqueue.wire.stream import Stream, client_context
from workyard.workqueue.worker.session import StockSession

_CONNECT_S = 5.0
_HANDSHAKE_S = 3600.0
"""A stock manager answers only while its program waits for a task."""
_CLOSE_S = 0.5
_SILENT_CLOSE = (
    "it closed the connection without a word. It may have ended, need --ssl or a password, "
    "or be older than CCTools 7.5.0"
)


async def visit(worker: WorkerProcess, manager: Found) -> None:
    """Raises Refused or Unreachable if the manager did not take this worker."""
    protocol = (manager.record or {}).get("protocol", PROTOCOL)
    if isinstance(protocol, int) and (problem := version_problem(protocol)):
        raise Refused(f"cannot serve {manager.name!r}: {problem}")
    connection = await _connect(manager)
    stream = Stream[orders.Order](orders.grammar(), worker.options.password)
    who = "the Work Queue manager at {}:{}".format(*connection.getpeername())
    try:
        await _open(stream, connection, manager.ssl or worker.options.ssl)
        await stream.authenticate()
        await _serve(worker, stream, who)
    except (Refused, orders.WantsPassword) as error:
        raise Refused(
            f"cannot serve {who}: {error}", hint="give both sides the same password file; its line ends count"
        ) from None
    except (OSError, WorkyardError) as error:
        reason = _SILENT_CLOSE if isinstance(error, Unreachable | ConnectionError) else error
        raise Unreachable(f"cannot serve {who}: {reason}") from None
    finally:
        if hasattr(stream, "transport"):
            stream.close()
            await asyncio.wait([stream.closed], timeout=_CLOSE_S)
            stream.abort()


async def _connect(manager: Found) -> socket.socket:
    reasons = []
    for host, port in manager.addresses:
        try:
            connection = await threads.shared.run(socket.create_connection, (host, port), _CONNECT_S)
        except (OSError, UnicodeError) as error:
            reasons.append(f"{host}:{port}: {getattr(error, 'strerror', None) or error}")
        else:
            # The manager may rightly be silent for hours, so only TCP can tell that its host has gone.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 120)
            return connection
    raise Unreachable(f"no manager answered ({'; '.join(reasons)})")


async def _open(stream: Stream[orders.Order], connection: socket.socket, tls: bool) -> None:
    await asyncio.get_running_loop().create_connection(
        lambda: stream,
        sock=connection,
        ssl=client_context() if tls else None,
        server_hostname="" if tls else None,
        ssl_handshake_timeout=_HANDSHAKE_S if tls else None,
    )


async def _serve(worker: WorkerProcess, stream: Stream[orders.Order], who: str) -> None:
    session = StockSession(worker, stream)
    worker.say(f"connected to {who}")
    try:
        ending = await session.serve()
    except (OSError, WorkyardError) as error:
        if not session.heard:
            raise
        cause = "it broke the protocol: " if isinstance(error, ProtocolError) else ""
        worker.say(f"lost {who} ({cause}{error})")
    else:
        if ending == orders.EXIT:
            worker.stop("told to exit by the manager")
        else:
            worker.say("released by the manager")
