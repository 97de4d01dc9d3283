"""The manager or managers that a stock command line names, and how a worker is pointed at them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from workyard.auth.password import read_password
from workyard.catalog.client import catalog_hosts
from workyard.catalog.discovery import name_matcher
from workyard.factory.script import Launch
from workyard.model.errors import BadInput
from workyard.wire.dial import Address, parse_address


@dataclass(frozen=True)
class Target:
    pattern: str = ""
    address: Address | None = None
    catalogs: str = ""
    password: bytes | None = None

    @classmethod
    def read(
        cls, pattern: str | None, address: Sequence[str], catalog: str | None, password_file: str | None
    ) -> "Target":
        if len(address) != (0 if pattern else 2):
            raise BadInput("name the manager once", hint="give -M NAME, or HOST PORT")
        name_matcher(pattern or "", regex=True)
        return cls(
            pattern or "",
            parse_address(":".join(address)) if address else None,
            ",".join(map(str, catalog_hosts(catalog))),
            read_password(password_file).partition(b"\0")[0] if password_file else None,
        )

    @property
    def label(self) -> str:
        return ":".join(map(str, self.address or ()))

    def launch(self, name: str = "", ticket: str = "") -> Launch:
        """For the manager called `name`, or else for any that matches. A ticket replaces the password."""
        words = [f"--catalog={self.catalogs}"] if self.catalogs else []
        if ticket or self.password is not None:
            words.append("--ticket=-" if ticket else "--password=/dev/stdin")
        if self.address and not (ticket and name):
            words += map(str, self.address)
        else:
            words.append(f"--manager-name={re.escape(name) or self.pattern}")
        return Launch(tuple(words), ticket or os.fsdecode(self.password or b""), stock=True)
