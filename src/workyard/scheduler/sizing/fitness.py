"""Whether a worker is fit for tasks, going by what it found when it was surveyed.

A worker is asked when a shape first considers it, and takes none of the shape's tasks until it has answered.
"""

from workyard.model.offer import Offer
from workyard.model.survey import AT_HOME, Finding, Survey, differences
from workyard.scheduler.sizing.requirements import Requirement, allocate

_DECLARE_FILES = (
    "Declare its files with --input and --output (in Python, inputs= and outputs=), or say that it needs "
    "none with --no-outputs (outputs={}); or start a worker that shares the directory. For a workflow, "
    "leave out --in-place"
)
_MATCH_VERSIONS = "Install the same major version on both, or give the option check_versions=False"
_FINDINGS_KEPT = 4096


class Findings:
    """One worker's. The surveys that it should be sent are added to `to_ask`."""

    def __init__(self, offer: Offer, to_ask: list[tuple[str, Survey]]) -> None:
        self.asked: dict[Survey, Finding | None] = {}
        self._worker, self._is_local, self._to_ask = offer.worker, offer.local, to_ask

    def get(self, survey: Survey) -> Finding | None:
        """None until it has answered."""
        return AT_HOME if self._is_local else self.asked.get(survey)

    def inquire(self, survey: Survey) -> None:
        if survey not in self.asked and not self._is_local:
            if len(self.asked) >= _FINDINGS_KEPT:
                del self.asked[next(iter(self.asked))]
            self.asked[survey] = None
            self._to_ask.append((self._worker, survey))

    def is_owed(self, requirement: Requirement, offer: Offer) -> bool:
        """Whether the worker could take such tasks, depending on an answer that it has yet to give."""
        if requirement.survey is None or not allocate(requirement, offer):
            return False
        self.inquire(requirement.survey)
        return self.get(requirement.survey) is None

    def allow(self, requirement: Requirement) -> bool:
        if requirement.survey is None:
            return True
        finding = self.get(requirement.survey)
        return finding is not None and not objection(requirement, finding)


def objection(requirement: Requirement, finding: Finding) -> tuple[str, str] | None:
    """What makes the worker unfit, in words that follow its name, and what the user can do about it."""
    assert requirement.survey
    if requirement.in_origin and requirement.survey.origin and not finding.sees_origin:
        directory = requirement.survey.origin.path.decode(errors="replace")
        return f"does not see {directory}, where a command that declares no files must run", _DECLARE_FILES
    if majors := differences(requirement.survey, finding, major=True):
        return other_versions(majors)
    return None


def other_versions(differing: list[tuple[str, str, str]]) -> tuple[str, str]:
    theirs = " and ".join(f"{name} {version}" for name, _, version in differing)
    ours = " and ".join(version for _, version, _ in differing)
    return f"has {theirs}, where the program has {ours}", _MATCH_VERSIONS
