"""Tasks that call a function: `PythonTask` on a warm process, and `RemoteTask` in a coprocess."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from typing import Any, NoReturn

import cloudpickle
from msgspec.structs import replace

from workyard.blobs.store import BlobStore
from workyard.client.failures import MAP_FROM_BYTES
from workyard.client.session.session import Session
from workyard.client.submission.calling import pickle_call
from workyard.client.submission.functions import Functions
from workyard.model.data import Blob, Data
from workyard.model.errors import BadInput
from workyard.model.result import Outcome, Result
from workyard.model.task import Extra, Input, Output, Spec, When
from workyard.pickling import loading
from workyard.pickling.chunks import Chunks, describe
from workyard.snapshot.arguments import call_of
from workyard.workqueue.api import constants as wq
from workyard.workqueue.api import process
from workyard.workqueue.api.files import content
from workyard.workqueue.api.task import Task
from workyard.workqueue.api.task_request import TaskRequest

_SCRIPT = """
import cloudpickle, pickle
function, args, kwargs = pickle.load(open("call.pickle", "rb"))
try: ending = False, function(*args, **kwargs)
except Exception as error: ending = True, error
with open("value.pickle", "wb") as file: cloudpickle.dump(ending, file)
"""


class PythonTaskNoResult(Exception):
    """What `PythonTask.output` gives when the function neither returned nor raised."""


class _InMemory(Blob, frozen=True):
    """A task is pickled when it is made, before it has a queue whose spool could take a blob."""

    content: bytes = b""


def _hold(chunks: Chunks) -> Blob:
    blob = describe(chunks)
    return _InMemory(blob.digest, blob.size, content=b"".join(chunks))


def _spooled(data: Any, session: Session) -> Any:
    return session.spool.keep([data.content]) if isinstance(data, _InMemory) else data


def _no_futures(future: object) -> NoReturn:
    raise BadInput(f"{future!r} cannot be an argument of a PythonTask")


_functions = Functions(_hold, identify=False)


class _Call(TaskRequest):
    environment = ""
    _value_path = ""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._function = function
        packed, own = _functions.pack(function)
        given = pickle_call(packed, call_of(args, kwargs, own), _functions, _hold, _no_futures)
        self._packed = _functions.widen(packed, given.needs) if given.needs else packed
        self._body, self._parts = given.body, given.parts
        self.command_line = self._call_line = f"python {self._packed.name}"

    @property
    def _is_command(self) -> bool:
        """A packed environment, or a wrapper put around `command`, needs a Python of its own."""
        return bool(self.environment) or self.command_line != self._call_line

    def shape(self) -> tuple[object, ...]:
        return super().shape() if self._is_command else (self._packed, super().shape())

    def template(self, session: Session) -> Spec:
        if self._is_command:
            return super().template(session)
        fields: dict[str, Any] = self._packed.fields
        function = [_spooled(data, session) for data in fields["function"]]
        fields = fields | {"function": function, "modules": _spooled(fields["modules"], session)}
        return replace(super().template(session), **fields)

    def work(self, session: Session) -> tuple[bytes, Extra | None]:
        _, extra = super().work(session)
        parts: list[Data] = [_spooled(part, session) for part in self._parts]
        self._value_path = ""
        if self._is_command:
            return self._as_command(session, extra or Extra(), parts)
        if parts:
            extra = extra or Extra()
            extra.parts = parts
        return self._body, extra

    def _as_command(self, session: Session, extra: Extra, parts: list[Data]) -> tuple[bytes, Extra]:
        """That Python has cloudpickle, but may not have Workyard."""
        call = loading.load(self._body, parts, session.store.path)
        pickled = cloudpickle.dumps((self._function, *((call, {}) if type(call) is tuple else call[:2])))
        self._value_path = os.path.join(tempfile.mkdtemp(dir=process.staging_directory), "value")
        given = content(b"call.pickle", session.spool.store(pickled))
        extra.inputs = [*(extra.inputs or ()), given, content(b"call.py", _SCRIPT.encode())]
        extra.outputs = [
            *(extra.outputs or ()),
            Output(b"value.pickle", os.fsencode(self._value_path), When.ALWAYS),
        ]
        python = "python3"
        if packed := os.fsencode(self.environment):
            runner = os.fsencode(shutil.which("poncho_package_run") or "poncho_package_run")
            extra.inputs += [Input(b"poncho_package_run", runner), Input(b"environment.tar.gz", packed)]
            unpacked = f'"$WORK_QUEUE_SANDBOX"/{describe([packed]).digest.hex()[:16]}-env'
            python = f"./poncho_package_run -e environment.tar.gz --unpack-to {unpacked} python"
        return os.fsencode(self.command_line.replace(self._call_line, f"{python} call.py")), extra

    def value_of(self, result: Result, store: BlobStore) -> Any:
        try:
            if self.report.result != wq.WORK_QUEUE_RESULT_SUCCESS:
                return PythonTaskNoResult(result.detail.message if result.detail else "")
            return self._read_value() if self._value_path else self._load_value(result, store)
        except Exception as error:
            self.report.outcome = Outcome.EXCEPTION
            return error
        finally:
            if self._value_path:
                shutil.rmtree(os.path.dirname(self._value_path), ignore_errors=True)

    def _read_value(self) -> Any:
        with open(self._value_path, "rb") as file:
            raised, value = cloudpickle.load(file)
        if raised:
            self.report.outcome = Outcome.EXCEPTION
        return value

    def _load_value(self, result: Result, store: BlobStore) -> Any:
        value = loading.load_result(result, store.path, map_from=MAP_FROM_BYTES)
        if self.report.outcome is not Outcome.EXCEPTION or isinstance(value, Exception):
            return value
        # On stock this ends the task's Python, so a test for Exception finds every failure.
        code = (value.code or 0) if isinstance(value, SystemExit) else 1
        self.report.result = wq.WORK_QUEUE_RESULT_OUTPUT_MISSING
        self.report.return_status = code % 256 if isinstance(code, int) else 1
        return PythonTaskNoResult(f"the function ended with {value!r}")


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


class _CoprocessCall(TaskRequest):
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
