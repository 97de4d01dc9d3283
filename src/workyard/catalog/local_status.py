"""A socket on which a manager describes its run, in plain text, to its own user on its own host.

It spares `workyard status NAME` the import of TLS and of the messages, which takes longer than all the rest.
The kernel tells each end who the other is. The manager reads nothing: it sends its name and the text.
"""

import os
import socket
import struct
from pathlib import Path
from urllib.parse import quote

from workyard.model.places import home

_PATIENCE_S = 1.0
_CREDENTIALS = struct.Struct("iII")


def entries_directory() -> Path:
    """That of the `registry`."""
    return home() / "managers"


def entry_prefix(name: str) -> str:
    return f"{quote(name, safe='')[:150]}@"


def address(entry: str) -> str:
    """For the manager that has this file in the registry. It stays the same if the run is renamed."""
    return f"\0workyard@{entry.partition('@')[2]}"


def is_own_user(link: socket.socket) -> bool:
    credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _, uid, _ = _CREDENTIALS.unpack(credentials)
    return bool(uid == os.geteuid())


def message(name: str, text: str) -> bytes:
    return os.fsencode(name) + b"\0" + text.encode(errors="backslashreplace") + b"\0"


def read(name: str) -> str | None:
    """None unless just one manager is listed under that name, and it answers here."""
    try:
        prefix = entry_prefix(name)
        (entry,) = (one for one in os.listdir(entries_directory()) if one.startswith(prefix))
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(_PATIENCE_S)
            link.connect(address(entry))
            if not is_own_user(link):
                return None
            named, text, _ = b"".join(iter(lambda: link.recv(1 << 16), b"")).split(b"\0")
    except (OSError, ValueError):
        return None
    return text.decode() if named == os.fsencode(name) else None
