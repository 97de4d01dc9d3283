"""The manager's port, and the addresses at which it can be reached."""

import errno
import os
import re
import socket

from workyard.model.errors import BadInput
from workyard.model.settings import ManagerSettings


def port_range() -> tuple[int, int] | None:
    """The ports that the site's firewall leaves open, if the environment says."""
    low, high = os.environ.get("TCP_LOW_PORT"), os.environ.get("TCP_HIGH_PORT")
    if not low and not high:
        return None
    if not all(text.strip().isdecimal() for text in (low, high) if text):
        raise BadInput(f"TCP_LOW_PORT={low or ''} and TCP_HIGH_PORT={high or ''} must be port numbers")
    return int(low or 1024), int(high or 32767)


def parse_ports(text: str | None) -> tuple[int, int] | None:
    ports = re.fullmatch(r"(\d+)(?:[-:](\d+))?", text or "")
    if text and not ports:
        raise BadInput(f"{text!r} is neither a port nor a range such as 9000-9100")
    return (int(ports[1]), int(ports[2] or ports[1])) if ports else None


def listen(settings: ManagerSettings, prefer: int = 0) -> socket.socket:
    """A listening socket. Tries `prefer` first, so that a restarted manager is where its workers left it."""
    host = "127.0.0.1" if settings.private else settings.bind
    low, high = settings.ports or port_range() or (0, 0)
    if not 0 <= low <= high < 65536:
        raise BadInput(f"{low} is not a port" if low == high else f"{low} to {high} is not a range of ports")
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    first = [prefer] if prefer and (not high or low <= prefer <= high) else []
    for port in [*first, *range(low, high + 1)]:
        try:
            return socket.create_server((host, port), family=family, backlog=65535, dualstack_ipv6=both)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise BadInput(f"cannot listen on {host or 'port '}:{port}: {error.strerror}") from None
    ports = f"port {low} is" if low == high else f"ports {low} to {high} are all"
    raise BadInput(f"{ports} in use", hint="choose another port, or none to get a free one")


def own_addresses(settings: ManagerSettings) -> list[str]:
    """What to tell workers on other hosts. Those on this host try loopback as well."""
    if settings.private:
        return ["127.0.0.1"]
    if settings.advertise or settings.bind not in ("", "0.0.0.0", "::"):
        return settings.advertise or [settings.bind]
    import psutil

    return [
        address.address
        for addresses in psutil.net_if_addrs().values()
        for address in addresses
        if address.family in (socket.AF_INET, socket.AF_INET6)
        and not address.address.startswith(("127.", "::1", "fe80:"))
    ]
