"""Pass on what a worker finds on its node, and warn if its environment or programs are not the user's."""

import os
import shutil
from collections.abc import Callable

from msgspec.structs import replace

from workyard.manager.peers.link import NativeLink, WorkerLink
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.model.errors import SayOnce, printable
from workyard.model.survey import Finding, Survey
from workyard.scheduler import events
from workyard.system import shared_directory, threads
from workyard.wire.messages import Resolved

_MOST_NOTICES = 20


class Surveys:
    def __init__(
        self,
        loop: MainLoop,
        log: RunLog,
        on_finding: Callable[[], None],
        pass_on: Callable[[Resolved], None] | None,
    ) -> None:
        """The last two are a relay's: see `Upstream`."""
        self._loop, self._on_finding, self._pass_on = loop, on_finding, pass_on
        self._compared: set[tuple[str, bytes, bytes]] = set()
        self._say_once = SayOnce(log.notice)

    def answered(self, link: WorkerLink, survey: Survey, finding: Finding) -> None:
        if (place := survey.origin) and isinstance(link, NativeLink):
            # Whoever has the user's key is the user. A ticket or a password could be anyone's.
            same_user = finding.same_user and (
                link.has_own_key or shared_directory.is_proof(place, finding.proof)
            )
            finding = replace(finding, same_user=same_user)
            link.share_environment(place, same_user)
            if finding.sees_origin and not same_user:
                self._say_once(
                    f"the worker on {link.offer.host} is not known to run as you, so its tasks have its "
                    "environment, and not this program's\n  next: pass what they need with --env or env=",
                    place,
                )
        self._loop.tell(events.WorkerSurveyed(link.name, survey, finding))
        self._on_finding()

    async def compare_program(self, resolved: Resolved) -> None:
        key = resolved.name, resolved.search_path, resolved.path
        if self._pass_on:
            self._pass_on(resolved)
        elif key not in self._compared and len(self._say_once.topics) < _MOST_NOTICES:
            self._compared.add(key)
            if ours := await threads.shared.run(_other_at_home, resolved):
                name, theirs = resolved.name, resolved.path.decode(errors="replace")
                self._say_once(
                    f"{name} is {theirs} on {resolved.host}, but {ours} here, since a worker keeps its own "
                    "PATH\n  next: to use yours, give its whole path, or --env PATH",
                    (name, ours),
                )


def _other_at_home(resolved: Resolved) -> str:
    """The program of that name here, if it is another."""
    ours = shutil.which(resolved.name, path=os.fsdecode(resolved.search_path))
    is_other = ours and os.path.realpath(ours) != os.path.realpath(os.fsdecode(resolved.path))
    return printable(ours) if ours and is_other else ""
