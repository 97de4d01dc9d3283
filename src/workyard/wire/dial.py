"""Reach a manager: try all of its addresses at once, and keep the first that proves who it is."""

import asyncio
import errno
import functools
import ssl
from collections.abc import Awaitable, Sequence
from typing import Any

from workyard.auth.keys import Credentials
from workyard.model.errors import BadInput, Refused, Unreachable
from workyard.wire.channel import Channel
from workyard.wire.messages import Refusal

Address = tuple[str, int]


class NotListening(Unreachable):
    """A host answered that nothing listens on the port, so the manager is gone rather than cut off."""


class WrongKey(Refused):
    """What listens there does not hold the same key."""


class NotNative(Unreachable):
    """Something listens there, and does not speak Workyard's TLS."""


def parse_address(text: str) -> Address:
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise BadInput(f"{text!r} is not HOST:PORT")
    return host.strip("[]"), int(port)


@functools.lru_cache(maxsize=8)
def _context(credentials: Credentials) -> ssl.SSLContext:
    return credentials.context()


async def dial(
    addresses: Sequence[Address],
    credentials: Credentials,
    expected: Any,
    timeout_s: float = 15.0,
    *,
    fast: bool = False,
) -> Channel:
    """A channel that decodes `expected`. Raises WrongKey, NotListening or Unreachable."""
    loop = asyncio.get_running_loop()

    async def connect(address: Address) -> Channel:
        channel = Channel(expected)
        connecting: Awaitable[object]
        if fast:
            from workyard.wire import fast_tls

            connecting = fast_tls.connect(address, credentials, channel)
        else:
            connecting = loop.create_connection(
                lambda: channel, *address, ssl=_context(credentials), server_hostname=credentials.manager_host
            )
        await asyncio.wait_for(connecting, timeout_s)
        return channel

    tries = {asyncio.ensure_future(connect(address)): address for address in addresses}
    errors: dict[Address, BaseException] = {}
    try:
        while tries:
            ended, _ = await asyncio.wait(tries, return_when=asyncio.FIRST_COMPLETED)
            for attempt in ended:
                address = tries.pop(attempt)
                if (error := attempt.exception()) is None:
                    return attempt.result()
                errors[address] = error
    finally:
        for attempt in tries:
            attempt.cancel()
            attempt.add_done_callback(_drop)
    raise _explain(errors)


def _drop(attempt: "asyncio.Future[Channel]") -> None:
    """An attempt may yet connect or fail as it is cancelled."""
    if not attempt.cancelled() and not attempt.exception():
        attempt.result().abort()


async def greet(channel: Channel, greeting: object) -> Any:
    """Send the first message and return the answer. A refusal is raised, and closes the channel."""
    channel.send(greeting)
    try:
        answer = await channel.receive()
    except OSError as error:
        raise Unreachable(f"the connection to the manager broke: {error}") from None
    if isinstance(answer, Refusal):
        channel.abort()
        raise answer.error("the manager refused: ")
    return answer


def _explain(errors: dict[Address, BaseException]) -> Exception:
    for (host, port), error in errors.items():
        if isinstance(error, ssl.SSLCertVerificationError):
            return WrongKey(
                f"the manager at {host}:{port} has a different key",
                hint="without a shared home directory, make a ticket beside the manager with "
                "`workyard ticket NAME -o FILE` and give it to the worker with `--ticket FILE` "
                "or $WORKYARD_TICKET_FILE; or give both sides a password",
            )
    refused = [getattr(error, "errno", None) == errno.ECONNREFUSED for error in errors.values()]
    reasons = "; ".join(
        f"{host}:{port}: {getattr(error, 'strerror', None) or str(error) or 'no answer'}"
        for (host, port), error in sorted(errors.items())
    )
    foreign = (ssl.SSLError, ConnectionResetError, BrokenPipeError)
    if not any(refused) and any(isinstance(error, foreign) for error in errors.values()):
        return NotNative(f"no Workyard manager answered ({reasons})")
    return (NotListening if any(refused) else Unreachable)(f"no manager answered ({reasons or 'no address'})")
