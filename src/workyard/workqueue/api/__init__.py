"""Work Queue's Python API, on `client.session.session`. docs/reference/work-queue.md lists the differences.

Programs subclass these classes, so each keeps its state in one private attribute, `_task` or
`_work_queue`, and calls none of its own public methods.
"""

from workyard.workqueue.api.constants import *  # noqa: F403
from workyard.workqueue.api.factory import Factory as Factory
from workyard.workqueue.api.function_tasks import PythonTask as PythonTask
from workyard.workqueue.api.function_tasks import PythonTaskNoResult as PythonTaskNoResult
from workyard.workqueue.api.function_tasks import RemoteTask as RemoteTask
from workyard.workqueue.api.process import *  # noqa: F403
from workyard.workqueue.api.queue import WorkQueue as WorkQueue
from workyard.workqueue.api.raw import RAW_NAMES as _RAW_NAMES
from workyard.workqueue.api.task import Task as Task
from workyard.workqueue.options import STOCK_VERSION

__version__ = STOCK_VERSION
pythontask_available = True
globals().update(_RAW_NAMES)
