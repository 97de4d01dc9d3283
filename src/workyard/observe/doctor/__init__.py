"""Say what is wrong with a run, from its snapshot or from its catalog record.

A rule looks at a `Case` and yields findings. Rules are silent where the data that they need is missing,
and `unknowns` says so.
"""

from workyard.catalog.dialect import Record
from workyard.catalog.reading import Reading, snapshot_of
from workyard.catalog.record import manager_record
from workyard.display.progress import RunState, ending_of
from workyard.model.status import Snapshot
from workyard.observe.doctor import failures, record_faults, sizing, throughput, workers
from workyard.observe.doctor.case import SEVERITIES, Case, DoctorFinding, DoctorReport
from workyard.observe.doctor.unknowns import unknowns

__all__ = ["DoctorFinding", "DoctorReport", "diagnose", "diagnose_record"]

# Within one severity, findings keep this order.
_RULES = (*failures.RULES, *workers.RULES, *throughput.RULES, *sizing.RULES, *record_faults.RULES)


def diagnose(snapshot: Snapshot, state: RunState = "running", record: Record | None = None) -> DoctorReport:
    """`record` is what the snapshot was made from, if the run is known only from a catalog."""
    reading = Reading(record or manager_record(snapshot))
    return _examine(Case(snapshot, reading, is_detailed=not record, state=state))


def diagnose_record(record: Record) -> DoctorReport:
    """Of a saved record, as of the time when it was made."""
    snapshot = snapshot_of(record)
    return diagnose(snapshot, "listed" if snapshot.run.ended_at is None else ending_of(snapshot), record)


def _examine(case: Case) -> DoctorReport:
    findings = [finding for rule in _RULES for finding in rule(case)]
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return DoctorReport(
        name=case.run.run.name, summary=case.summary(), findings=findings, unknowns=list(unknowns(case))
    )
