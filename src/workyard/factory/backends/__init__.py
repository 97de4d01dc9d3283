"""One small file for each place that can run a worker. `base.Backend` says what each must do."""

import importlib
from pathlib import Path

from workyard.factory.backends.base import BatchBackend
from workyard.factory.settings import FactorySettings


def open_backend(settings: FactorySettings, name: str, directory: Path) -> BatchBackend:
    module = importlib.import_module(f"{__name__}.{settings.on}")
    backend: BatchBackend = getattr(module, settings.on.capitalize())(settings, name, directory)
    return backend
