"""What the manager above decided, restated for the relay's own manager; and its workers as one offer."""

import itertools
from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from workyard.blobs.publish import counts_direct_writes
from workyard.model.offer import Offer
from workyard.model.resources import POSITIONAL, Allocation, Request, Resources, combine
from workyard.model.survey import Finding, Survey, differences
from workyard.model.task import Extra, Input, Output, Spec, When

_spec_ids = itertools.count(1)
_MOST_SIZES = 64


def spec_for(spec: Spec, allocation: Allocation, largest: Resources) -> Spec:
    """Reruns after a failure, and what happens at destinations, stay with the manager above."""
    return replace(
        _sized(spec, allocation, largest),
        id=next(_spec_ids),
        retries=0,
        # Only the manager above can say when the run's own resources are free for another attempt.
        retry_on_loss=spec.retry_on_loss and not spec.holds_pool_resource,
        temporary=False,
        made_in=b"",
        keeps_failed=False,
        output_grace_s=0.0,
    )


def _sized(spec: Spec, has: Allocation, largest: Resources) -> Spec:
    exact = Request.of(dict.fromkeys(POSITIONAL, 0) | {**has.amounts})
    if has.memory_limit_mb or has.disk_limit_mb:
        limits = replace(exact, memory_mb=has.memory_limit_mb, disk_mb=has.disk_limit_mb)
        return replace(spec, request=limits, whole_worker=False, enforce=True)
    # A share of the largest worker would fit no smaller one, so such a task gets its share of each.
    whole = all(has.get(name) == largest.get(name) for name in ("cores", "memory", "disk"))
    if spec.whole_worker and (whole or spec.request != Request()):
        return replace(spec, enforce=False)
    if whole:
        # A stock manager does not say what was asked for, so only a worker of about this size will do.
        nearly = Request(has.cores, has.memory_mb * 9 // 10, None, has.gpus or None)
        return replace(spec, request=nearly, whole_worker=True, enforce=False)
    return replace(spec, request=exact, whole_worker=False, enforce=False)


def extra_for(spec: Spec, extra: Extra, directory: bytes) -> Extra:
    """Outputs stop in `directory` on their way up."""
    inputs, outputs = extra.inputs, extra.outputs
    return replace(
        extra,
        inputs=inputs and [_input(given) for given in inputs],
        outputs=outputs and [_output(spec, one, b"%s/%d" % (directory, n)) for n, one in enumerate(outputs)],
        unlisted_to=directory + b"/unlisted" if spec.mirrors_origin else b"",
        watched=[],
        not_before=0.0,
        deadline=None,
    )


def _input(given: Input) -> Input:
    """A path means something here only if it stands alone, as a stock manager's object in this workspace."""
    return replace(given, path=b"") if given.entries or not given.staged else given


def _output(spec: Spec, output: Output, path: bytes) -> Output:
    if not output.staged:
        return output
    # Above, a task that wrote one output straight to its destination succeeds, and needs the others.
    anyway = output.when is When.SUCCESS and counts_direct_writes(spec)
    return replace(output, path=path, when=When.ALWAYS if anyway else output.when)


def offer_for(own: Offer, below: Collection[Offer]) -> Offer:
    pythons = Counter(offer.python for offer in below if offer.python)
    return replace(
        own,
        resources=combine(sum, (offer.resources for offer in below)),
        largest=combine(max, (offer.largest or offer.resources for offer in below)),
        sizes=_uncovered(below),
        indivisible=tuple(sorted({name for offer in below for name in offer.indivisible})),
        pins=any(offer.pins for offer in below),
        workers=sum(offer.workers for offer in below),
        features=tuple(sorted({*own.features, *(name for offer in below for name in offer.features)})),
        python=pythons.most_common(1)[0][0] if pythons else "",
    )


def _uncovered(below: Collection[Offer]) -> tuple[Resources, ...]:
    """Nothing if there are too many to list."""
    sizes = {size for offer in below for size in offer.sizes or [offer.largest or offer.resources]}
    kept: list[Resources] = []
    for size in sorted(sizes, reverse=True):
        if not any(map(size.fits, kept)):
            kept.append(size)
        if len(kept) > _MOST_SIZES:
            return ()
    return tuple(kept)


def best_finding(survey: Survey, below: Collection[Finding | None]) -> Finding | None:
    """A relay is fit if any of its workers is, since its own manager sends tasks only to those."""

    def merit(finding: Finding) -> tuple[bool, bool, bool, bool]:
        fit = not differences(survey, finding, major=True)
        return fit, finding.sees_origin, finding.same_user, bool(finding.proof)

    return max(filter(None, below), key=merit, default=None)
