from workyard.client.executor.earlier import EarlierResult as EarlierResult
from workyard.client.executor.executor import Executor as Executor
from workyard.client.executor.view import View as View
from workyard.client.failures import CategoryHalted as CategoryHalted
from workyard.client.failures import TaskFailed as TaskFailed
from workyard.client.future import Future as Future
from workyard.factory import Factory as Factory
from workyard.model.errors import BadInput as BadInput
from workyard.model.errors import WorkyardError as WorkyardError
from workyard.nested.executor import current_executor as current_executor
from workyard.observe.notebook import progress as progress
from workyard.pickling.loading import CommandResult as CommandResult
from workyard.worker.task.current import current_task as current_task
from workyard.worker.task.grace import Interrupted as Interrupted

__version__: str
