"""Work Queue's Python API, as a face on `client.session`. docs/work-queue.md lists the differences.

Programs subclass these classes, so each keeps its state in one private attribute, `_task` or
`_work_queue`, and calls none of its own public methods.
"""

from workyard.compat.options import STOCK_VERSION
from workyard.compat.work_queue.constants import *  # noqa: F403
from workyard.compat.work_queue.factory import Factory as Factory
from workyard.compat.work_queue.function_tasks import PythonTask as PythonTask
from workyard.compat.work_queue.function_tasks import PythonTaskNoResult as PythonTaskNoResult
from workyard.compat.work_queue.function_tasks import RemoteTask as RemoteTask
from workyard.compat.work_queue.process import *  # noqa: F403
from workyard.compat.work_queue.queue import WorkQueue as WorkQueue
from workyard.compat.work_queue.raw import RAW_NAMES as _RAW_NAMES
from workyard.compat.work_queue.task import Task as Task

__version__ = STOCK_VERSION
pythontask_available = True
globals().update(_RAW_NAMES)
