"""Say what is wrong with a run, from its snapshot or from its catalog record.

A rule looks at a `Case` and yields findings. Rules are silent where the data that they need is missing,
and `unknowns` says so.
"""

from workyard.catalog.dialect import Record
from workyard.model.status import Snapshot
from workyard.observe.doctor import failures, record_faults, sizing, throughput, workers
from workyard.observe.doctor.case import SEVERITIES, Case, DoctorFinding, DoctorReport
from workyard.observe.doctor.unknowns import unknowns

__all__ = ["DoctorFinding", "DoctorReport", "diagnose", "diagnose_record"]

# Within one severity, findings keep this order.
_RULES = (*failures.RULES, *workers.RULES, *throughput.RULES, *sizing.RULES, *record_faults.RULES)


def diagnose(snapshot: Snapshot, *, died: bool = False) -> DoctorReport:
    """`died` says that the manager was killed, and that this is the last snapshot that it saved."""
    return _examine(Case.of_run(snapshot, died))


def diagnose_record(record: Record) -> DoctorReport:
    return _examine(Case.of_record(record))


def _examine(case: Case) -> DoctorReport:
    findings = [finding for rule in _RULES for finding in rule(case)]
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return DoctorReport(
        name=case.run.run.name, summary=case.summary(), findings=findings, unknowns=list(unknowns(case))
    )
