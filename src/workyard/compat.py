"""The names that the trees written by `workyard dropin --prefix` in 0.1.0 hold."""

import sys

from workyard import workqueue
from workyard.workqueue import api

__path__ = workqueue.__path__
sys.modules[f"{__name__}.work_queue"] = api
