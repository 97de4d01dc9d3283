"""The files that hold a run's programs' environments, sealed under the user's key. They block on the disk."""

import contextlib
import functools

import msgspec

from workyard.auth import keys
from workyard.auth.sealing import Sealer
from workyard.journal.directory import RunDirectory
from workyard.model.task import Spec
from workyard.system.atomic_write import write_whole

_Stored = tuple[bytes, dict[bytes, bytes]]


def content_of(spec: Spec) -> bytes:
    return msgspec.msgpack.encode((spec.program_env, spec.inherited_env))


class Environments:
    def __init__(self, directory: RunDirectory) -> None:
        self._path = directory.environments
        self._sealer = Sealer(keys.secret())
        self._read = functools.cache(self._read_file)

    def name_of(self, content: bytes) -> str:
        return self._sealer.tag(content)

    def write(self, name: str, content: bytes) -> None:
        with contextlib.suppress(FileExistsError):
            self._path.mkdir(0o700)
        write_whole(self._path / name, self._sealer.seal(content, name), 0o600)

    def restore(self, spec: Spec) -> bool:
        """Give a journaled spec its environment back. False if that is gone, damaged or another user's."""
        if spec.env_file and (stored := self._read(spec.env_file)):
            spec.program_env, spec.inherited_env = stored
            return True
        return not spec.env_file

    def _read_file(self, name: str) -> _Stored | None:
        with contextlib.suppress(OSError):
            if content := self._sealer.unseal((self._path / name).read_bytes(), name):
                return msgspec.msgpack.decode(content, type=_Stored)
        return None
