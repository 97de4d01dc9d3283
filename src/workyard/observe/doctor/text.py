"""A report for the terminal."""

import textwrap

from workyard.model.errors import printable
from workyard.observe.doctor.case import DoctorReport


def report_text(report: DoctorReport, width: int) -> str:
    def block(text: str, first: str, rest: str) -> str:
        return textwrap.fill(
            printable(text),
            width,
            initial_indent=first,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        )

    lines = [block(f"{report.name or 'Unnamed run'}: {report.summary}", "", "  ")]
    if report.healthy:
        lines += ["", "No problems found."]
    for number, finding in enumerate(report.findings, 1):
        lines += ["", block(f"{finding.severity.upper()}: {finding.title}", f"{number}. ", "   ")]
        lines += [block(fact, "   - ", "     ") for fact in finding.evidence.split("\n")]
        lines.append(block(finding.next_step, "   next: ", "         "))
    if report.unknowns:
        lines += ["", "What this cannot show:", *(block(gap, "   - ", "     ") for gap in report.unknowns)]
    return "\n".join(lines)
