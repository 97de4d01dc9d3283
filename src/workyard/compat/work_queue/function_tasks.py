"""Tasks that call a function: `PythonTask` on a warm process, and `RemoteTask` in a coprocess."""

import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable
from typing import Any, NoReturn

import cloudpickle
from msgspec.structs import replace

from workyard.client.calling import pickle_call
from workyard.client.failures import MAP_FROM_BYTES
from workyard.client.functions import Functions
from workyard.client.session import Session
from workyard.compat.work_queue import constants as wq
from workyard.compat.work_queue import process
from workyard.compat.work_queue.files import content
from workyard.compat.work_queue.order import Order
from workyard.compat.work_queue.task import Task
from workyard.model.data import Blob, Data
from workyard.model.errors import BadInput
from workyard.model.result import Result
from workyard.model.task import Extra, Input, Output, Spec, When
from workyard.protocol import calls

_IN_ENVIRONMENT = """
import cloudpickle, pickle
function, args, kwargs = pickle.load(open("call.pickle", "rb"))
try: value = function(*args, **kwargs)
except Exception as error: value = error
with open("value.pickle", "wb") as file: cloudpickle.dump(value, file)
"""


class PythonTaskNoResult(Exception):
    """What `PythonTask.output` gives when the function neither returned nor raised."""


class _InMemory(Blob, frozen=True):
    """A task is pickled when it is made, before it has a queue whose spool could take a blob."""

    content: bytes = b""


def _hold(chunks: calls.Chunks) -> Blob:
    blob = calls.describe(chunks)
    return _InMemory(blob.digest, blob.size, content=b"".join(chunks))


def _spooled(data: Any, session: Session) -> Any:
    return session.spool.keep([data.content]) if isinstance(data, _InMemory) else data


def _no_futures(future: object) -> NoReturn:
    raise BadInput(f"{future!r} cannot be an argument of a PythonTask")


_pack = Functions(_hold, identify=False).pack


class _Call(Order):
    environment = ""
    _value_path = ""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._packed = _pack(function)
        self._body, self._parts = pickle_call(self._packed.name, args, kwargs, _hold, _no_futures)
        self.command_line = f"python {self._packed.name}"

    def shape(self) -> tuple[object, ...]:
        return super().shape() if self.environment else (self._packed, super().shape())

    def template(self, session: Session) -> Spec:
        if self.environment:
            return super().template(session)
        fields: dict[str, Any] = self._packed.fields
        function = [_spooled(data, session) for data in fields["function"]]
        fields = fields | {"function": function, "modules": _spooled(fields["modules"], session)}
        return replace(super().template(session), **fields)

    def work(self, session: Session) -> tuple[bytes, Extra | None]:
        _, extra = super().work(session)
        parts: list[Data] = [_spooled(part, session) for part in self._parts]
        if self.environment:
            return self._as_command(session, extra or Extra(), parts)
        if parts:
            extra = extra or Extra()
            extra.parts = parts
        return self._body, extra

    def _as_command(self, session: Session, extra: Extra, parts: list[Data]) -> tuple[bytes, Extra]:
        """The packed environment has a Python of its own, which has cloudpickle but not Workyard."""
        fields: dict[str, Any] = self._packed.fields
        function = calls.load_function(
            [_spooled(data, session) for data in fields["function"]], calls.own_path
        )
        call = calls.load(self._body, parts, calls.own_path)
        pickled = cloudpickle.dumps((function, *((call, {}) if type(call) is tuple else call)))
        self._value_path = os.path.join(tempfile.mkdtemp(dir=process.staging_directory), "value")
        given = content(b"call.pickle", session.spool.store(pickled))
        runner = os.fsencode(shutil.which("poncho_package_run") or "poncho_package_run")
        own = [
            Input(b"poncho_package_run", runner),
            Input(b"environment.tar.gz", os.fsencode(self.environment)),
        ]
        extra.inputs = [*(extra.inputs or ()), given, *own]
        extra.outputs = [
            *(extra.outputs or ()),
            Output(b"value.pickle", os.fsencode(self._value_path), When.ALWAYS),
        ]
        unpacked = (
            f'"$WORK_QUEUE_SANDBOX"/{calls.describe([os.fsencode(self.environment)]).digest.hex()[:16]}-env'
        )
        line = f"./poncho_package_run -e environment.tar.gz --unpack-to {unpacked} python -c "
        return (line + shlex.quote(_IN_ENVIRONMENT)).encode(), extra

    def value_of(self, result: Result) -> Any:
        try:
            if self.report.result != wq.WORK_QUEUE_RESULT_SUCCESS:
                return PythonTaskNoResult(result.detail.message if result.detail else "")
            if not self.environment:
                return calls.load_result(result, map_from=MAP_FROM_BYTES)
            with open(self._value_path, "rb") as file:
                return cloudpickle.load(file)
        except Exception as error:
            return error
        finally:
            if self._value_path:
                shutil.rmtree(os.path.dirname(self._value_path), ignore_errors=True)


class PythonTask(Task):
    """A call, pickled now. `output` is what it returned or raised, or else a PythonTaskNoResult."""

    _task: _Call

    def __init__(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self._task = _Call(func, args, kwargs)

    @property
    def output(self) -> Any:
        report = self._task.report
        return report.value if report.ended_at else PythonTaskNoResult("the task has not finished")

    @property
    def std_output(self) -> str | None:
        report = self._task.report
        return (
            f"{report.output}{report.value}\n"
            if report.result == wq.WORK_QUEUE_RESULT_SUCCESS
            else report.output
        )

    def specify_environment(self, env_file: str | None) -> None:
        if env_file and not shutil.which("poncho_package_run"):
            raise RuntimeError("a packed environment needs poncho_package_run on the PATH")
        self._task.environment = os.path.abspath(env_file) if env_file else ""

    specify_package = specify_environment


class _CoprocessCall(Order):
    event: dict[str, Any]

    def work(self, session: Session) -> tuple[bytes, Extra | None]:
        body, extra = super().work(session)
        extra = extra or Extra()
        given = content(b"infile", session.spool.store(json.dumps(self.event).encode()))
        extra.inputs = [*(extra.inputs or ()), given]
        return body, extra


class RemoteTask(Task):
    """A call of the function named `fn` in a worker's `--coprocess`. `output` is its reply, in JSON."""

    _task: _CoprocessCall

    def __init__(self, fn: str, coprocess: str, *args: Any, **kwargs: Any) -> None:
        self._task = _CoprocessCall(process.text(fn, "a function's name"))
        self._task.coprocess = process.label(coprocess, "a coprocess")
        self._task.event = {}
        RemoteTask.specify_fn_args(self, args, kwargs)

    def specify_fn_args(self, args: Any = (), kwargs: Any = None) -> None:
        # Through JSON now, so that what cannot be sent is refused here and later changes do not count.
        self._task.event = self._task.event | json.loads(
            json.dumps({"fn_args": args, "fn_kwargs": kwargs or {}})
        )

    def specify_exec_method(self, remote_task_exec_method: str) -> None:
        if remote_task_exec_method not in ("fork", "direct", "thread"):
            raise BadInput(f"an exec method is fork, direct or thread, not {remote_task_exec_method!r}")
        self._task.event = self._task.event | {"remote_task_exec_method": remote_task_exec_method}
