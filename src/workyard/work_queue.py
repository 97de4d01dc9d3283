"""Work Queue's Python API on Workyard. docs/reference/work-queue.md lists the differences."""

import sys

from workyard.workqueue import api
from workyard.workqueue.api import *  # noqa: F403

sys.modules[__name__] = api
