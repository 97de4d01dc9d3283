"""A worker on each of a list of hosts. A job is a local `ssh`, and the worker ends when that does."""

import fcntl
import os
from pathlib import Path

from workyard.factory.backends.local import Local
from workyard.factory.script import AMOUNTS, Launch, Node, exports, quote
from workyard.factory.settings import FactorySettings, split_words
from workyard.factory.shell import CACHE, CLAIM_CACHE, fingerprint
from workyard.factory.sizes import JobShape, Site

_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=30")
# ssh passes no signal on. But when the connection closes, so does standard input.
_END_WITH_CONNECTION = "exec 3<&0 </dev/null; (cat <&3; kill $$) >/dev/null 2>&1 & exec 3<&-"


class Ssh(Local):
    programs = ("ssh",)

    def __init__(self, settings: FactorySettings, name: str, directory: Path) -> None:
        super().__init__(settings, name, directory)
        self._hosts = list(settings.hosts)

    def site(self) -> Site:
        return Site(timed=False)

    def node(self) -> Node:
        worker, packed = (
            _remote(file) if file else "" for file in (self.worker_file, self.settings.environment)
        )
        return Node("$1", worker, packed, (_END_WITH_CONNECTION, self.enter_directory()), measured=AMOUNTS)

    def submit(self, request: JobShape, number: int, launch: Launch) -> list[str]:
        host, job = self.next_job(self._hosts)
        script = os.fsencode(self.body(request, launch))
        start = self._ssh(host, f'eval "$(head -c {len(script)})"', "workyard", job)
        # Opened for writing too, the pipe never ends for ssh, even after the factory has gone.
        ends = os.pipe()
        endless = os.open(f"/proc/self/fd/{ends[0]}", os.O_RDWR)
        try:
            fcntl.fcntl(endless, fcntl.F_SETPIPE_SZ, len(script))
            os.write(endless, script)
            return [self.spawn(job, "\n".join([*self._copies(host), f"exec {start}\n"]), stdin=endless)]
        finally:
            for descriptor in (*ends, endless):
                os.close(descriptor)

    def _copies(self, host: str) -> list[str]:
        """Send the host the files that it does not have yet."""
        place = {name: value for name, value in self.settings.env.items() if name == "WORKYARD_NODE_CACHE"}
        claim = " && ".join([*exports(place), CLAIM_CACHE])
        lines = []
        for file in filter(None, (self.worker_file, self.settings.environment)):
            target = _remote(file)
            check = self._ssh(host, f"{claim} && [ -e {target} ]")
            whole = f"[ $(wc -c <{target}.$$) = {file.stat().st_size} ]"
            copy = self._ssh(host, f"{claim} && cat >{target}.$$ && {whole} && mv {target}.$$ {target}")
            failed = quote([f"{file.name} could not be copied to {host}"])
            lines.append(
                f"{check} </dev/null 2>&- || {copy} <{quote([file])} || {{ echo {failed}; exit 1; }}"
            )
        return lines

    def _ssh(self, host: str, command: str, *arguments: str) -> str:
        """The user's options come first, since ssh keeps the first value that it is given."""
        theirs = [word for line in self.settings.directives for word in split_words(line, "directive")]
        remote = quote(["exec", self.shell, "-c", command, *arguments])
        return quote(["ssh", *theirs, *_OPTIONS, "--", host, remote])


def _remote(file: Path) -> str:
    return f'"{CACHE}/file-{fingerprint([file])}"'
