"""Like failures are grouped, and shown once."""

import pytest

from workyard.model.failure_kinds import likeness
from workyard.model.result import Outcome, failure
from workyard.scheduler.health.diagnosis import note


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("ValueError: bad input 17", "ValueError: bad input -3.5e4", True),
        ("KeyError: 'alpha'", "KeyError: 'beta gamma'", True),
        ("exit code 1: cat: a/b.txt: No such file", "exit code 1: cat: c.dat: No such file", True),
        ("TypeError: <A at 0x7f3a> is odd", "TypeError: <A at 0xbeef01> is odd", True),
        ("a.txt: not found", "b.txt: not found", True),
        ("exit code 1", "exit code 2", False),
        ("KeyError: 'a'", "IndexError: 'a'", False),
        ("json.JSONDecodeError: 1", "socket.Timeout: 1", False),
        ("OSError: disk full", "OSError: permission denied", False),
    ],
)
def test_failures_are_alike_whatever_their_numbers_and_paths(one, other, alike):
    assert (likeness(one) == likeness(other)) == alike


def test_the_diagnosis_comes_once_at_the_third_like_failure(sim):
    sim.add_worker()
    names = ["alpha", "beta", "gamma", "delta"] * 5
    plans = [
        sim.plan(1, fails=Outcome.EXCEPTION, summary=f"ValueError: no sample {n}\nin load") for n in names
    ]
    sim.submit_plans(plans, sim.spec())
    sim.step()
    sim.advance(2.5)
    assert not sim.notices

    sim.run_until_idle()
    assert sim.notices == [
        "3 attempts of work have failed alike, on node1: ValueError: no sample alpha\n"
        "    in load\n  next: workyard explain sim 1"
    ]
    assert [group.count for group in sim.snapshot().failures] == [20]


def groups_of(sim, *results):
    state = sim.scheduler.state
    for host, result in enumerate(results):
        result.detail.host = f"node{host}"
        note(state, state.category("work"), result)
    return [group for group, _ in state.category("work").groups.values()]


@pytest.mark.parametrize(
    ("outcome", "summary", "groups"),
    [
        (Outcome.EXIT, "no such sample beta here", 1),
        (Outcome.TIMEOUT, "no such sample beta here", 2),
        (Outcome.EXIT, "no such sample beta there", 2),
        (Outcome.EXIT, "no such table alpha here", 2),
        (Outcome.EXIT, "no such sample alpha", 2),
    ],
)
def test_failures_of_one_cause_may_differ_in_one_late_word(sim, outcome, summary, groups):
    first = failure(1, 1, Outcome.EXIT, "no such sample alpha here")

    assert len(groups_of(sim, first, failure(2, 1, outcome, summary))) == groups


def test_past_fifty_groups_new_failures_share_one_and_known_ones_keep_theirs(sim):
    groups = groups_of(sim, *(failure(1, 1, Outcome.EXIT, "x" * length) for length in (*range(1, 60), 1)))

    assert [group.count for group in groups] == [2] + [1] * 49 + [9]


@pytest.mark.parametrize(("message", "shown"), [("", 0), ("other", 1), ("line\n" * 100, 20)])
def test_a_diagnosis_names_hosts_and_shows_twenty_lines_at_most(sim, message, shown):
    results = [failure(1, 1, Outcome.EXIT, "no", 2.0) for _ in range(7)]
    results[0].detail.message = message
    (group,) = groups_of(sim, *results)
    heading, *lines, _ = sim.scheduler.state.actions.notices[0].splitlines()

    assert (group.run_s, group.host_count, len(group.hosts)) == (14, 7, 5)
    assert heading.endswith(f"on {', '.join(group.hosts[:3])}: no") and len(lines) == shown
    assert group.host_names.endswith(f"{group.hosts[4]} and 2 more")
