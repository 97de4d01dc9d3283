"""The part of stock's raw layer that maps straight onto methods: calls that take `t._task` or
`q._work_queue` first, and then the method's own arguments."""

from collections.abc import Callable
from typing import Any

from workyard.workqueue.api.queue import WorkQueue
from workyard.workqueue.api.report import RESULT_NAMES
from workyard.workqueue.api.stats import Stats
from workyard.workqueue.api.task import Task
from workyard.workqueue.api.task_request import TaskRequest

_TASK_SETTERS = """
    algorithm category command coprocess cores disk end_time environment_variable feature file file_piece
    gpus max_retries memory monitor_output priority running_time running_time_max running_time_min
    start_time_min tag url directory
"""
_QUEUE_CALLS = """
    activate_fast_abort activate_fast_abort_category block_host block_host_with_timeout empty
    enable_monitoring enable_monitoring_full hungry specify_algorithm specify_catalog_server
    specify_category_max_concurrent specify_category_mode specify_draining_by_hostname
    specify_keepalive_interval specify_keepalive_timeout specify_log specify_manager_mode specify_min_taskid
    specify_name specify_num_tasks_left specify_password specify_password_file specify_priority
    specify_task_order specify_transactions_log task_state tune unblock_host
"""


def _forward(face: type[Any], attribute: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def call(state: object, *args: Any) -> Any:
        holder = object.__new__(face)
        setattr(holder, attribute, state)
        return method(holder, *args)

    return call


RAW_NAMES: dict[str, Any] = {
    **{
        f"work_queue_task_specify_{name}": _forward(Task, "_task", getattr(Task, f"specify_{name}"))
        for name in _TASK_SETTERS.split()
    },
    **{
        f"work_queue_{name}": _forward(WorkQueue, "_work_queue", getattr(WorkQueue, name))
        for name in _QUEUE_CALLS.split()
    },
    "work_queue_name": lambda engine: engine.listing.name or None,
    "work_queue_port": lambda engine: engine.session.run.port,
    "work_queue_shut_down_workers": _forward(WorkQueue, "_work_queue", WorkQueue.shutdown_workers),
    "work_queue_unblock_all": _forward(WorkQueue, "_work_queue", WorkQueue.unblock_host),
    "work_queue_get_stats": lambda engine, stats: stats.refresh(engine.figures()),
    "work_queue_get_stats_hierarchy": lambda engine, stats: stats.refresh(engine.figures()),
    "work_queue_get_stats_category": lambda engine, category, stats: stats.refresh(engine.figures(category)),
    "work_queue_result_str": RESULT_NAMES.get,
    "work_queue_stats": Stats,
    "work_queue_task": TaskRequest,
}
