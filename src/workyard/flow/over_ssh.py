"""Over ssh, do here for a rule's files what a manager that saw this directory would have done."""

import os
from typing import Any

from workyard.blobs.digests import DigestCache
from workyard.client.remote.downloads import Drafts, publish_outputs
from workyard.client.remote.session import RemoteSession
from workyard.client.remote.task_paths import TaskFiles
from workyard.client.session.handle import TaskHandle
from workyard.manager.files.preserve.failed import KeptFiles
from workyard.manager.files.preserve.products import clear_outputs, note_ended, products_of, provenance_of
from workyard.manager.files.preserve.unlisted import Merger, directories_for
from workyard.model.result import Result
from workyard.wire.requests import PreviewResume, Query


class RemoteFlowSession(RemoteSession):
    def __init__(self, manager: str, **how: Any) -> None:
        self._directories: set[bytes] = set()
        """Those that rules make for other rules' outputs."""
        super().__init__(manager, **how)

    def enter(self, handle: TaskHandle) -> None:
        if (extra := handle.task and handle.task.extra) and extra.outputs:
            extra.directories += directories_for(handle.spec, extra.outputs, self._directories)
            self._directories.update(output.name for output in extra.outputs if output.shallow)
        super().enter(handle)

    def ask(self, query: Query, answer_type: Any = Any, timeout_s: float | None = None) -> Any:
        """No output stays deleted. The far side still has it, so it comes back without its rule running."""
        return {} if isinstance(query, PreviewResume) else super().ask(query, answer_type, timeout_s)

    def _publish(self, files: TaskFiles, drafts: Drafts, result: Result) -> list[str]:
        spec, contents = files.spec, DigestCache(b"")
        changed = [output for output, _ in drafts.outputs]
        notices = clear_outputs(spec, changed, contents, again=False)
        shared = [(one, draft) for one, draft in drafts.outputs if one.shallow and os.path.isdir(draft)]
        if shared or drafts.unlisted:
            merger = Merger(spec, files.task, KeptFiles(b"", self.run.run).of(spec, result, b"unplaced"))
            notices += merger.merge_all([(draft, one.path) for one, draft in shared], drafts.unlisted, result)
        notices += publish_outputs(Drafts([pair for pair in drafts.outputs if pair not in shared]))
        notices += note_ended(spec, changed, True, range(len(changed)))
        if changed:
            outputs = [output for output, _ in files.outputs]
            stamps = [contents.stamp_or_absent(output.path, output.shallow) for output in outputs]
            provenance_of(spec).add(products_of(outputs, stamps, result.run_s))
        return notices
