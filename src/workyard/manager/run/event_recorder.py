"""Record the scheduler's events in a file, if WORKYARD_RECORD_EVENTS names a directory for it."""

import os
from pathlib import Path

from workyard.model.settings import ManagerSettings
from workyard.scheduler import Scheduler
from workyard.scheduler.recording import RecordingScheduler, Setup


def scheduler_for(settings: ManagerSettings) -> Scheduler:
    if not (directory := os.environ.get("WORKYARD_RECORD_EVENTS")):
        return Scheduler(settings.policy, name=settings.name, silence_s=settings.silence_s)
    path = Path(directory, f"{os.getpid()}.events")
    path.parent.mkdir(parents=True, exist_ok=True)
    # It holds the tasks' arguments and the program's environment.
    path.touch(0o600)

    def append(data: bytes) -> None:
        with path.open("ab") as file:
            file.write(data)

    return RecordingScheduler(Setup(settings.policy, settings.name, 0, settings.silence_s), append)
