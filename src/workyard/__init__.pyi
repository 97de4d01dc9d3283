from workyard.client.earlier import EarlierResult as EarlierResult
from workyard.client.executor import Executor as Executor
from workyard.client.failures import CategoryHalted as CategoryHalted
from workyard.client.failures import TaskFailed as TaskFailed
from workyard.client.future import Future as Future
from workyard.client.view import View as View
from workyard.factory import Factory as Factory
from workyard.model.errors import BadInput as BadInput
from workyard.model.errors import WorkyardError as WorkyardError
from workyard.observe.notebook import progress as progress
from workyard.protocol.calls import CommandResult as CommandResult

__version__: str
