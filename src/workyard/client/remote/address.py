"""`ssh://[USER@]HOST[:PORT][/NAME][?workyard=PATH]`"""

import re
from typing import NamedTuple
from urllib.parse import unquote

from workyard.model.errors import BadInput

# ssh puts the user and the host into a ProxyCommand unquoted, so nothing that a shell would read is let in.
_FORM = re.compile(
    r"""ssh:// (?P<user> \w[\w.+@-]* @)? (?: (?P<host> \w[\w.+-]*) | \[ (?P<ipv6> [\da-fA-F:.]+) \] )
    (?: : (?P<port> \d{1,5}))? (?: / (?P<name> [^?]*))? (?: \?workyard= (?P<program> .+))?""",
    re.VERBOSE | re.ASCII,
)


class SshAddress(NamedTuple):
    text: str
    host: str
    """With the user, if one was given."""
    port: str
    name: str
    """A run as the commands on that host take it, or nothing."""
    program: str

    @classmethod
    def parse(cls, text: str) -> "SshAddress":
        found = _FORM.fullmatch(text)
        name = unquote(found["name"] or "").rstrip("/") if found else ""
        if not found or name.startswith("-") or not unquote(text).isprintable():
            raise BadInput(
                f"{text!r} is not the address of a run",
                hint="write ssh://[USER@]HOST[:PORT]/NAME, with ?workyard=PATH after it if need be",
            )
        host = (found["user"] or "") + (found["host"] or found["ipv6"])
        return cls(text, host, found["port"] or "", name, unquote(found["program"] or "workyard"))
