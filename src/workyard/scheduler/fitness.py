"""Whether a worker is fit for tasks, going by what it found when it was surveyed.

A worker is asked when a shape first considers it, and takes none of the shape's tasks until it has answered.
"""

from workyard.model.survey import Finding, differences
from workyard.scheduler.needs import Need

_DECLARE_FILES = (
    "Declare its files with --input and --output (in Python, inputs= and outputs=), or say that it needs "
    "none with --no-outputs (outputs={}); or start a worker that shares the directory"
)
_MATCH_VERSIONS = "Install the same major version on both, or give the option check_versions=False"


def objection(need: Need, finding: Finding) -> tuple[str, str] | None:
    """What makes the worker unfit, in words that follow its name, and what the user can do about it."""
    assert need.survey
    if need.in_origin and need.survey.origin and not finding.sees_origin:
        directory = need.survey.origin.path.decode(errors="replace")
        return f"does not see {directory}, where a command that declares no files must run", _DECLARE_FILES
    if majors := differences(need.survey, finding, major=True):
        return other_versions(majors)
    return None


def other_versions(differing: list[tuple[str, str, str]]) -> tuple[str, str]:
    theirs = " and ".join(f"{name} {version}" for name, _, version in differing)
    ours = " and ".join(version for _, version, _ in differing)
    return f"has {theirs}, where the program has {ours}", _MATCH_VERSIONS
