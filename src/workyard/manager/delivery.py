"""One ended attempt's files on their way to their places. Every method blocks on the disk."""

import contextlib
import itertools
import os
import time
from collections.abc import Container, Iterator, Mapping

from workyard.journal.made import Made
from workyard.manager import destinations
from workyard.manager.contents import Contents, Digests, mark_of, watch
from workyard.model.data import Blob, Data, Entry, Kind, Stamp
from workyard.model.result import Detail, Outcome, Result, blobs_of
from workyard.model.task import Extra, Output, Spec, Task, When
from workyard.model.units import show_path
from workyard.protocol import parcels
from workyard.protocol.bulk_messages import Sealed

Fetch = tuple[Blob, bytes, int]
"""A blob, and the path and mode to give it."""


def blobs_to_fetch(result: Result) -> list[Blob]:
    """Those of its value and printed output, less the parts that stay on the worker."""
    blobs = blobs_of(result)
    return (
        [blob for blob in blobs if blob not in result.detail.parts]
        if result.detail and result.detail.kept_on
        else blobs
    )


class Delivery:
    """The steps are `plan`, `unpack`, `judge` and `commit`. The first two return what to fetch next."""

    def __init__(
        self, run: str, private: bytes, spec: Spec, task: Task, result: Result, before: list[Stamp]
    ) -> None:
        self.spec, self.task, self.result = spec, task, result
        self.began = time.monotonic()
        self.stamps: list[Stamp] = []
        self.wrote_directly = b""
        self.no_room: OSError | None = None
        self.kept: list[tuple[bytes, bytes]] = []
        self.may_block = False
        """An output goes to a pipe or device, so that `commit` waits for whoever reads that."""
        self._run, self._private = run, private
        self._extra = task.extra or Extra()
        self._outputs = self._extra.outputs or []
        self._before = before
        sent = result.detail.outputs if result.detail else []
        self._sent = {index: entries for index, entries in enumerate(sent[: len(self._outputs)]) if entries}
        self._drafts: dict[int, bytes] = {}
        self._digests: dict[int, Digests] = {}
        self._made: dict[int, set[bytes]] = {}
        self._unpacked = dict.fromkeys(self._sent, 0)
        """How many of each output's entries are in its draft."""
        self._packs: dict[Data, bytes] = {}
        self._blobs: list[bytes] = []
        if result.detail:
            result.detail.outputs = []

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries in self._sent.values() for entry in entries]

    def plan(self) -> list[Fetch]:
        """Choose places for the result's blobs, in the private directory, and for its outputs' listings."""
        fetches: list[Fetch] = []

        def place(data: Data) -> Data:
            if isinstance(data, bytes):
                return data
            path = os.path.join(self._private, f"{self.result.id}-{os.urandom(6).hex()}".encode())
            fetches.append((data, Sealed(path), 0o600))
            self._blobs.append(path)
            return Blob(data.digest, data.size, path)

        if detail := self.result.detail:
            detail.stdout, detail.stderr = place(detail.stdout), place(detail.stderr)
            if not detail.kept_on:
                detail.parts = [place(part) for part in detail.parts]
        for index, entries in self._sent.items():
            for entry in entries:
                if entry.kind is Kind.PACK and isinstance(entry.data, Blob) and entry.data not in self._packs:
                    self._packs[entry.data] = self._new_draft(self._outputs[index])
                    fetches.append((entry.data, self._packs[entry.data], 0o600))
        return fetches

    def unpack(self, absent: Container[bytes] = ()) -> list[Fetch]:
        """Build each output beside its destination, but for its large files.

        It stops at a listing whose path is `absent`, and the next call goes on from there.
        """
        fetches: list[Fetch] = []
        for index, entries in self._sent.items():
            if index not in self._drafts:
                self._drafts[index] = self._new_draft(self._outputs[index])
                self._digests[index], self._made[index] = Digests(), set()
            rest = entries[self._unpacked[index] :]
            if absent:
                rest = list(itertools.takewhile(lambda entry: not self._awaits(entry, absent), rest))
            self._unpacked[index] += len(rest)
            expanded = itertools.chain.from_iterable(self._batches(index, rest))
            parcels.unpack(
                expanded, self._drafts[index], lambda *fetch: fetches.append(fetch), self._made[index]
            )
        return fetches

    def judge(self, *, relist: bool = False) -> bool:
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
        absent = [index for index in awaited if not self._is_at_destination(index, relist)]
        if not absent:
            staged = [self._outputs[index].path for index in awaited if self._outputs[index].staged]
            self.wrote_directly = staged[0] if staged else b""
            detail.outcome, detail.message, detail.summary = Outcome.SUCCESS, "", ""
        elif detail.outcome is Outcome.SUCCESS:
            name = show_path(self._outputs[absent[0]].name)
            self.fail(Outcome.OUTPUT_MISSING, f"it ended without writing {name}")
        return not absent

    def commit(self, contents: Contents | None) -> None:
        """Publish the outputs that the outcome calls for. With `contents`, stamp a success's files."""
        succeeded = self.result.outcome is Outcome.SUCCESS
        for index, draft in list(self._drafts.items()):
            output = self._outputs[index]
            if output.when is not (When.FAILURE if succeeded else When.SUCCESS):
                destination = destinations.resolve(output.path)
                if kept := destinations.publish(draft, destination, merge=self.spec.work_queue):
                    self.kept.append((destination.path, kept))
                del self._drafts[index]
        for output in self._outputs if self.spec.made_in else ():
            if not output.keep:
                Made(self.spec.made_in).end_attempt(output.path)
        if succeeded and contents:
            self.stamps = stamps_of(self._extra, contents, self._digests)
        if self.spec.work_queue and self._outputs and self.result.detail:
            self.result.detail.output_s += time.monotonic() - self.began
        self._blobs = []

    def discard(self) -> None:
        """Remove whatever was made and not published."""
        destinations.clear([*self._drafts.values(), *self._packs.values(), *self._blobs])

    def fail(self, outcome: Outcome, message: str) -> None:
        detail = self.result.detail = self.result.detail or Detail()
        detail.outcome, detail.message, detail.summary = outcome, message, message

    def abandon(self, outcome: Outcome, message: str) -> None:
        """Fail for want of the files, and name none of them."""
        self.fail(outcome, message)
        detail = self.result.detail
        assert detail
        detail.stdout, detail.stderr = (
            data if isinstance(data, bytes) else b"" for data in (detail.stdout, detail.stderr)
        )
        detail.parts, detail.kept_on, self.result.value = [], "", b""

    def _new_draft(self, output: Output) -> bytes:
        destination = destinations.resolve(output.path)
        self.may_block |= destination.is_special
        return destinations.new_draft(destination, self._private, self._run, self.result.id)

    def _batches(self, index: int, entries: list[Entry]) -> Iterator[list[Entry]]:
        digests = self._digests[index]
        for batch in parcels.batches(entries, self._read_pack):
            digests.note(batch)
            if self._outputs[index].executable:
                for entry in batch:
                    entry.mode = 0o777
            yield batch

    def _awaits(self, entry: Entry, absent: Container[bytes]) -> bool:
        return entry.kind is Kind.PACK and self._packs.get(entry.data) in absent

    def _read_pack(self, data: Data) -> bytes:
        return data if isinstance(data, bytes) else parcels.read_data(Blob(b"", 0, self._packs[data]))

    def _is_at_destination(self, index: int, relist: bool) -> bool:
        output = self._outputs[index]
        if relist:
            # An NFS client remembers that a name was missing until it looks at the directory again.
            with contextlib.suppress(OSError), os.scandir(os.path.dirname(output.path)) as listing:
                next(listing, None)
        if output.shallow or output.keep or (self.spec.made_in and not output.staged):
            return os.path.exists(output.path)
        return index < len(self._before) and mark_of(output.path) not in (b"", self._before[index].mark)


def stamps_of(extra: Extra, contents: Contents, known: Mapping[int, Digests] | None = None) -> list[Stamp]:
    """What a resume checks of a success: its outputs, then the files that its arguments named."""
    outputs = [
        contents.stamp_or_absent(output.path, output.shallow, known.get(index) if known else None)
        for index, output in enumerate(extra.outputs or ())
    ]
    return outputs + [watch(path) for path in extra.watched]
