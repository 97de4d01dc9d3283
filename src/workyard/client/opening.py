"""Choose the kind of session for a manager."""

from typing import Any

from workyard.client.session.session import Session
from workyard.model.places import is_ssh
from workyard.model.settings import ManagerSettings


def open_session(manager: ManagerSettings | str, **how: Any) -> Session:
    """As `Session`, which says what `how` may hold, but it also takes ssh://HOST/NAME."""
    if isinstance(manager, str) and is_ssh(manager):
        from workyard.client.remote.session import RemoteSession

        return RemoteSession(manager, **how)
    return Session(manager, **how)
