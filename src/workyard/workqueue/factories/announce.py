"""work_queue_factory's own record, for the catalogs that the user named."""

import asyncio
import getpass
import os

from workyard import __version__
from workyard.catalog.client import catalog_hosts, publish
from workyard.catalog.dialect import Record
from workyard.workqueue.factories.config import Config


def announce(config: Config, served: list[str], workers: dict[str, int]) -> list[str]:
    """Returns a complaint for each catalog that could not be reached."""
    managers, rows = config.above or config.target, [{"project": name} for name in served]
    record: Record = {
        "type": "wq_factory",
        "port": -os.getpid(),  # it listens on none, but a catalog tells one host's records apart by this
        "owner": getpass.getuser(),
        "version": __version__,
        "project_regex": managers.pattern or managers.label,
        "submission_regex": config.target.pattern or config.target.label,
        "max_workers": config.settings.max_workers,
        **{f"workers_{state}": number for state, number in workers.items()},
        "managers": [] if config.above else rows,
        "foremen": rows if config.above else [],
    }
    if config.factory_name:
        record["factory_name"] = config.factory_name
    return asyncio.run(publish(catalog_hosts(config.target.catalogs), record))
