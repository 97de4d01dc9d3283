"""Workers on demand from a batch system. `planner` decides, `pool` tracks the jobs, `backends` act."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workyard.factory.api import Factory

__all__ = ["Factory"]


def __getattr__(name: str) -> Any:
    # `run` imports `flags` for its parser, and must not pay for the rest unless --on is given.
    if name != "Factory":
        raise AttributeError(name)
    from workyard.factory.api import Factory

    return Factory
