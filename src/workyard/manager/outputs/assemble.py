"""One ended attempt's files on their way to their places. Every method blocks on the disk.

Each output is built as a *draft* beside its destination, so that a rename can finish the job. For
`out/a.txt`, `gather` fills `out/.workyard-RUN-7-X.part`, `judge` decides whether the attempt succeeded, and
`commit` renames the draft. `discard` removes any draft that is left, so no reader sees half a file.
"""

import itertools
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from workyard.blobs import archive, publish
from workyard.blobs.bulk_messages import Sealed
from workyard.blobs.digests import DigestCache, Digests, mark_of
from workyard.blobs.store import BlobStore
from workyard.blobs.writer import BlobWriter
from workyard.journal.checksums import name_by_digest
from workyard.manager.files.preserve.failed import KeptFiles
from workyard.manager.files.preserve.moving import move
from workyard.manager.files.preserve.products import note_ended, products_of, provenance_of
from workyard.manager.files.preserve.unlisted import Merger
from workyard.model.data import Blob, Data, EntryKind, Stamp, TreeEntry
from workyard.model.reports import detail_of
from workyard.model.result import Detail, Outcome, Result, blobs_of
from workyard.model.task import Extra, Spec, Task, When
from workyard.model.units import show_path
from workyard.system.nfs import revalidate
from workyard.system.trees import ancestors

Fetch = tuple[Blob, bytes, int]
"""A blob, and the path and mode to give it."""
_TAKEN_BYTES = 2 << 20
"""Linking or copying so much, and hashing it, costs less than asking the worker for it."""


def can_take(cache: bytes, blobs: Iterable[Blob]) -> bool:
    """Whether they are best read from `cache`, which `WorkerLink.cache_in_sight` gave."""
    return bool(cache) and sum(blob.size for blob in blobs) <= _TAKEN_BYTES


def blobs_to_fetch(result: Result) -> list[Blob]:
    """Those of its value and printed output, less the parts that stay on the worker."""
    blobs = blobs_of(result)
    return (
        [blob for blob in blobs if blob not in result.detail.parts]
        if result.detail and result.detail.kept_on
        else blobs
    )


class AttemptOutputs:
    def __init__(
        self,
        run: str,
        store: BlobStore,
        spec: Spec,
        task: Task,
        result: Result,
        before: list[Stamp],
        kept: KeptFiles,
    ) -> None:
        self.spec, self.task, self.result = spec, task, result
        self.began = time.monotonic()
        self.stamps: list[Stamp] = []
        self.wrote_directly = b""
        self.no_room: OSError | None = None
        self.notices: list[str] = []
        self.taken_bytes = 0
        self.may_block = False
        """An output goes to a pipe or device, so that `commit` waits for whoever reads that."""
        self._run, self._store, self._kept = run, store, kept
        self._extra = task.extra or Extra()
        self._outputs = self._extra.outputs or []
        self._before = before
        sent = result.detail.outputs if result.detail else []
        self._unlisted = len(self._outputs)
        """Files that are not outputs come under this index, after the outputs."""
        most = self._unlisted + spec.mirrors_origin
        self._sent = {index: entries for index, entries in enumerate(sent[:most]) if entries}
        self._outer = self._find_nested() if len(self._sent) > 1 and not spec.merge_outputs else {}
        """For an output inside another, which is replaced as a whole, the index of the outer one."""
        self._unwritable: OSError | None = None
        self._drafts: dict[int, bytes] = {}
        self._digests: dict[int, Digests] = {}
        self._packs: dict[Data, bytes] = {}
        self._blobs: list[bytes] = []
        self._stamped = {stamp.path: stamp for stamp in result.detail.stamps} if result.detail else {}
        self._steps = deque([AttemptOutputs._plan, AttemptOutputs._unpack])
        self._lacking: list[Fetch] = []
        if result.detail:
            result.detail.outputs, result.detail.stamps = [], []

    @property
    def entries(self) -> list[TreeEntry]:
        return [entry for entries in self._sent.values() for entry in entries]

    def gather(self, cache: bytes = b"") -> list[Fetch]:
        """Build what can be built. Returns what to fetch and take off that list, before the next call."""
        while self._steps and not self._lacking:
            fetches = self._lacking = self._steps.popleft()(self)
            if can_take(cache, (blob for blob, _, _ in fetches)):
                self._lacking = [fetch for fetch in fetches if not self._take(cache, *fetch)]
        return self._lacking

    def checksum(self) -> None:
        """Hash the stored blobs, so that a resume can tell whether they are still whole."""
        if self._blobs and self.result.detail:
            name_by_digest(self._store, self.result.detail)
            self._blobs = [self._store.path(blob) for blob in blobs_of(self.result) if blob.key]

    def _take(self, cache: bytes, blob: Blob, path: bytes, mode: int) -> bool:
        source = b"%s/%s" % (cache, blob.digest.hex().encode())
        taken = BlobWriter(path, mode, blob).take(source, sealed=True, link=isinstance(path, Sealed))
        self.taken_bytes += taken * blob.size
        return taken

    def _plan(self) -> list[Fetch]:
        """Choose places for the result's blobs, in the store, and for its outputs' listings."""
        fetches: list[Fetch] = []

        def place(data: Data) -> Data:
            if isinstance(data, bytes):
                return data
            path = self._store.path(stored := self._store.new_result(self.result.id, data))
            fetches.append((data, Sealed(path), 0o600))
            self._blobs.append(path)
            return stored

        if detail := self.result.detail:
            detail.stdout, detail.stderr = place(detail.stdout), place(detail.stderr)
            if not detail.kept_on:
                detail.parts = [place(part) for part in detail.parts]
        for index, entries in self._sent.items():
            for entry in entries:
                if (
                    entry.kind is EntryKind.PACK
                    and isinstance(entry.data, Blob)
                    and entry.data not in self._packs
                ):
                    self._packs[entry.data] = self._new_draft(index)
                    fetches.append((entry.data, self._packs[entry.data], 0o600))
        return fetches

    def _unpack(self) -> list[Fetch]:
        """Build each output beside its destination, but for its large files."""
        fetches: list[Fetch] = []
        for index, entries in self._sent.items():
            draft = self._drafts[index] = self._new_draft(index)
            expanded = itertools.chain.from_iterable(self._batches(index, entries))
            archive.unpack(expanded, draft, lambda *fetch: fetches.append(fetch))
        return fetches

    def judge(self) -> bool:
        """Settle whether outputs are missing. False if some are that may yet show up at their destination."""
        detail = self.result.detail or Detail()
        ran_well = detail.exit_code is None or detail.exit_code in self.spec.ok_exit
        if not ran_well or detail.outcome not in (Outcome.SUCCESS, Outcome.OUTPUT_MISSING):
            return True
        awaited = [
            index
            for index, output in enumerate(self._outputs)
            if index not in self._sent and output.when is not When.FAILURE
        ]
        if not awaited:
            return True
        absent = [index for index in awaited if not self._has_arrived(index)]
        if not absent:
            staged = [self._outputs[index].path for index in awaited if self._outputs[index].staged]
            self.wrote_directly = staged[0] if staged else b""
            detail.outcome, detail.message, detail.summary = Outcome.SUCCESS, "", ""
        elif detail.outcome is Outcome.SUCCESS:
            name = show_path(self._outputs[absent[0]].name)
            self.fail(Outcome.OUTPUT_MISSING, f"it ended without writing {name}")
        return not absent

    def commit(self, contents: DigestCache | None) -> None:
        """Publish the outputs that the outcome calls for. With `contents`, stamp a success's files."""
        succeeded = self.result.outcome is Outcome.SUCCESS
        try:
            self._publish(succeeded)
        except OSError:
            self._keep_failed()
            raise
        if self.spec.made_in:
            self.notices += note_ended(self.spec, self._outputs, succeeded, self._sent)
        if not succeeded:
            self._keep_failed()
        elif contents:
            self.stamps = stamps_of(self._extra, contents, self._digests, self._stamped)
            if self.spec.made_in and self.spec.keeps_edits and self._outputs:
                provenance_of(self.spec).add(products_of(self._outputs, self.stamps, self.result.run_s))
        if self.spec.time_transfers and self._outputs and self.result.detail:
            self.result.detail.output_s += time.monotonic() - self.began
        self._blobs = []

    def discard(self) -> None:
        """Remove whatever was made and not published."""
        publish.clear([*self._drafts.values(), *self._packs.values(), *self._blobs])

    def fail(self, outcome: Outcome, message: str) -> None:
        detail = self.result.detail = self.result.detail or Detail()
        detail.outcome, detail.message, detail.summary = outcome, message, message

    def abandon(self, outcome: Outcome, message: str) -> None:
        """Fail for want of the files, and name none of them."""
        detail = detail_of(self.result)
        earlier = detail.message if self.spec.keeps_failed else ""
        self.fail(outcome, message)
        detail.message = "\n".join(filter(None, (message, earlier)))
        detail.stdout, detail.stderr = (
            data if isinstance(data, bytes) else b"" for data in (detail.stdout, detail.stderr)
        )
        detail.parts, detail.kept_on, self.result.value = [], "", b""

    def _find_nested(self) -> dict[int, int]:
        paths = {
            index: self._outputs[index].path.rstrip(b"/") for index in self._sent if index != self._unlisted
        }
        whole = {path: index for index, path in paths.items() if not self._outputs[index].shallow}
        # The last that is found is the outermost.
        return {index: whole[way] for index, path in paths.items() for way in ancestors(path) if way in whole}

    def _new_draft(self, index: int) -> bytes:
        place = self._store.results, self._run, self.result.id
        if index != self._unlisted:
            destination = publish.resolve(self._outputs[self._outer.get(index, index)].path)
            self.may_block |= destination.is_special
            try:
                return publish.new_draft(destination, *place)
            except OSError as error:
                if not self.spec.keeps_failed:
                    raise
                self._unwritable = error
        return publish.new_draft(None, *place)

    def _publish(self, succeeded: bool) -> None:
        spec, drafts, outputs = self.spec, self._drafts, self._outputs
        if spec.mirrors_origin and (unlisted_to := self._extra.unlisted_to):
            publish.clear([unlisted_to])  # An earlier attempt's.
            if self._unlisted in drafts:
                move(drafts.pop(self._unlisted), unlisted_to)
        unwanted = When.FAILURE if succeeded else When.SUCCESS
        due = [index for index in drafts if index != self._unlisted and outputs[index].when is not unwanted]
        if due and self._unwritable:
            raise self._unwritable
        places = {i: publish.resolve(outputs[i].path) for i in due if i not in self._outer}
        for index, place in places.items() if len(places) > 1 and spec.keeps_failed else ():
            publish.check_fit(drafts[index], place)
        for index in sorted(self._outer.keys() & due, key=lambda index: len(outputs[index].path)):
            outer = self._outer[index]
            name = os.path.relpath(outputs[index].path, outputs[outer].path)
            publish.nest(drafts[index], drafts[outer], name)
            del drafts[index]
            self._digests.pop(outer, None)
        if succeeded and spec.mirrors_origin and spec.made_in:
            self._merge_with_origin(places)
        for index, place in places.items():
            merge = spec.merge_outputs or outputs[index].shallow
            if kept := publish.publish(drafts[index], place, merge=merge):
                self.notices.append(publish.say_kept(place.path, kept))
            del drafts[index]
        if succeeded and not spec.made_in:
            self._kept.note_delivered(outputs)

    def _merge_with_origin(self, places: dict[int, publish.Destination]) -> None:
        """Place the unlisted files, and those of directories that hold others' too, which leave `places`."""
        spec, drafts = self.spec, self._drafts
        shared = [i for i in places if self._outputs[i].shallow and os.path.isdir(drafts[i])]
        if not (shared or self._unlisted in drafts):
            return
        merger = Merger(spec, self.task, self._kept.of(spec, self.result, b"unplaced"))
        own = [(drafts[index], self._outputs[index].path) for index in shared]
        self.notices += merger.merge_all(own, drafts.get(self._unlisted, b""), self.result)
        for index in shared:
            del places[index]

    def _keep_failed(self) -> None:
        if self.spec.keeps_failed and (self._drafts or self._outputs):
            self._kept.keep_failed(self.spec, self.result, self._outputs, self._drafts, self._before)

    def _batches(self, index: int, entries: list[TreeEntry]) -> Iterator[list[TreeEntry]]:
        digests = self._digests[index] = Digests()
        for batch in archive.batches(entries, self._read_pack):
            digests.note(batch)
            if index != self._unlisted and self._outputs[index].executable:
                for entry in batch:
                    entry.mode = 0o777
            yield batch

    def _read_pack(self, data: Data) -> bytes:
        return data if isinstance(data, bytes) else archive.read_small(self._packs[data], data.size)

    def _has_arrived(self, index: int) -> bool:
        if self._outputs[index].path in self._stamped or self._is_at_destination(index):
            return True
        revalidate(self._outputs[index].path)
        return self._is_at_destination(index)

    def _is_at_destination(self, index: int) -> bool:
        output = self._outputs[index]
        if output.shallow or output.keep or (self.spec.made_in and not output.staged):
            return os.path.exists(output.path)
        return index < len(self._before) and mark_of(output.path) not in (b"", self._before[index].mark)


def stamps_of(
    extra: Extra,
    contents: DigestCache,
    known: Mapping[int, Digests] | None = None,
    stamped: Mapping[bytes, Stamp] | None = None,
) -> list[Stamp]:
    """What a resume checks of a success: its outputs."""
    return [
        (stamped and stamped.get(output.path))
        or contents.stamp_or_absent(output.path, output.shallow, known.get(index) if known else None)
        for index, output in enumerate(extra.outputs or ())
    ]
