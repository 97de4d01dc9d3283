"""Work Queue's Python API on Workyard. docs/work-queue.md lists the differences."""

import sys

from workyard.compat import work_queue
from workyard.compat.work_queue import *  # noqa: F403

sys.modules[__name__] = work_queue
