"""A rollback undoes all its own work and no other, whatever the ledger and the nodes have forgotten."""

import pytest

from models import keys
from models.goal import Goal
from models.history import CHANGES_KEPT, KEPT, Outcome, append_history, read_history
from models.readings import Reading, write_readings
from scheduler.rollout.progress import NodeProgress, node_progress
from tests.builders import NOW, snapshot_of
from tests.scheduler.claim_scenes import HOUR, NEW, NEWER, OLD, at_version, entry, ledger_of, upgrade
from tests.scheduler.scenes import policy

FIRST = upgrade(at=NOW - 3 * HOUR)
BETWEEN = upgrade("q2", NEWER, at=NOW - 2 * HOUR, ended="completed")


@pytest.mark.parametrize("first_start", [FIRST.started_at, None], ids=["remembered", "forgotten"])
@pytest.mark.parametrize("others", [[BETWEEN], []], ids=["q2 remembered", "q2 forgotten"])
def test_the_rollback_of_a_new_start_leaves_what_another_upgrade_did_in_between(first_start, others):
    back = upgrade(first_start=first_start, rolling_back=True, take_quarantined=True)
    moved_on = at_version("a", NEWER, entry(FIRST), entry(BETWEEN, previous=NEW))
    fleet = snapshot_of([moved_on, at_version("b", NEW, entry(FIRST))])
    assert node_progress(fleet, policy(), ledger_of(back, *others), back) == {
        "a": NodeProgress("done", f"left alone: upgrade/q2/a has since taken it to {NEWER}"),
        "b": NodeProgress("pending"),
    }


def taken_back(name, version, at):
    """Its record, and its entries there from `NEW` and back."""
    there = upgrade(name, version, at=at)
    back = upgrade(name, version, at=at + HOUR / 9, first_start=at, rolling_back=True, ended="rolled-back")
    return back, [entry(there, previous=NEW), entry(back, previous=version, target=NEW)]


def rolling_back(found, *others, first=FIRST, **fields):
    back = first.model_copy(update={"rolling_back": True, "take_quarantined": True, "attempt": "9"} | fields)
    return node_progress(snapshot_of(found), policy(), ledger_of(back, *others), back)["a"]


@pytest.mark.parametrize("remembered", [True, False])
@pytest.mark.parametrize("detour", [False, True], ids=["directly", "after a fourth was rolled back"])
@pytest.mark.parametrize("restarted", [{}, {"started_at": NOW, "first_start": FIRST.started_at}])
def test_a_later_upgrade_to_the_same_version_stands(remembered, detour, restarted):
    third = upgrade("q3", NEW, at=NOW - 1.5 * HOUR, ended="completed")
    fourth, there_and_back = taken_back("q4", "595.1", NOW - HOUR)
    history = [entry(FIRST), entry(BETWEEN, previous=NEW), entry(third, previous=NEWER)]
    found = at_version("a", NEW, *history, *there_and_back * detour)
    progress = rolling_back(found, *[BETWEEN, third, fourth] * remembered, **restarted)
    assert progress == NodeProgress("done", f"left alone: upgrade/q3/a has since taken it to {NEW}")


@pytest.mark.parametrize("remembered", [True, False])
def test_later_upgrades_that_were_rolled_back_stand_in_nobodys_way(remembered):
    second, (there, back) = taken_back("q2", NEWER, NOW - 2 * HOUR)
    third = upgrade("q3", "595.1", at=NOW - 1.9 * HOUR, rolling_back=True, ended="rolled-back")
    within = [entry(third, previous=NEWER), entry(third, previous="595.1", target=NEWER)]
    found = at_version("a", NEW, entry(FIRST), there, *within, back)
    assert rolling_back(found, *[second, third] * remembered) == NodeProgress("pending")


def test_an_upgrade_that_reuses_a_name_to_go_down_is_no_rollback():
    again = upgrade("q2", NEW, at=NOW - HOUR, ended="completed")
    found = at_version("a", NEW, entry(FIRST), entry(BETWEEN, previous=NEW), entry(again, previous=NEWER))
    assert rolling_back(found, again).reason == f"left alone: upgrade/q2/a has since taken it to {NEW}"


def test_a_change_by_hand_shows_behind_a_later_upgrade_that_was_rolled_back():
    second, there_and_back = taken_back("q2", NEWER, NOW - 2 * HOUR)
    found = at_version("a", "600.1", entry(FIRST), *there_and_back)
    assert rolling_back(found, second).reason == "left alone: someone has since taken it to 600.1"


def test_a_change_of_the_driver_does_not_hide_a_later_change_of_a_step():
    both = upgrade(at=NOW - 3 * HOUR, spec={"steps": [{"name": "firmware", "version": "2"}]})
    third, there_and_back = taken_back("q3", NEWER, NOW - HOUR)
    history = [
        entry(both, target=both.spec.goal, steps_before={"firmware": "1"}),
        entry(BETWEEN, target=Goal.of({"firmware": "3"}), steps_before={"firmware": "2"}),
    ]
    progress = rolling_back(at_version("a", NEW, *history, *there_and_back), third, first=both)
    assert progress == NodeProgress("done", "left alone: upgrade/q2/a has since taken it to firmware=3")


REBOOTS = [
    entry(upgrade(f"r{number}"), Outcome.REBOOTED, target="reboot", previous=NEW)
    for number in range(2 * KEPT)
]


def stored(*entries):
    annotation = None
    for each in entries:
        annotation = append_history(annotation, each)
    return annotation


def test_no_number_of_reboots_loses_the_way_back():
    found = at_version("a", NEW, annotations={keys.HISTORY: stored(entry(FIRST), *REBOOTS)})
    assert rolling_back(found) == NodeProgress("pending")


def test_a_history_keeps_its_last_claims_and_its_last_changes_and_no_more():
    changes = [entry(upgrade(f"u{number}")) for number in range(2 * KEPT)]
    assert read_history(stored(*changes, *REBOOTS)) == (*changes[-CHANGES_KEPT:], *REBOOTS[-KEPT:])
    assert read_history(stored(*REBOOTS, *changes)) == tuple(changes[-KEPT:])


@pytest.mark.parametrize(
    ("version", "reboots", "kind"), [(NEW, KEPT, "blocked"), (NEW, KEPT - 1, "done"), (OLD, KEPT, "done")]
)
def test_a_way_back_that_may_have_been_pushed_out_is_no_success(version, reboots, kind):
    assert rolling_back(at_version("a", version, *REBOOTS[:reboots])).kind == kind


@pytest.mark.parametrize("firmware", [None, "3"])
def test_a_lost_way_back_shows_while_any_part_is_still_the_upgrades(firmware):
    both = upgrade(at=NOW - 3 * HOUR, spec={"steps": [{"name": "firmware", "version": "2"}]})
    found = at_version("a", NEW, *REBOOTS[:KEPT])
    if firmware:
        reading = Reading(at=NOW, boot_id="an earlier one", version=firmware)
        found = at_version(
            "a", NEW, *REBOOTS[:KEPT], annotations={keys.READINGS: write_readings({"firmware": reading})}
        )
    assert rolling_back(found, first=both) == NodeProgress(
        "blocked", "its earlier driver is not known; upgrade it to the one it should have"
    )


def test_a_lost_way_back_behind_a_later_upgrade_names_that_upgrade():
    later = upgrade("q3", NEW, at=NOW - HOUR, ended="completed")
    found = at_version("a", NEW, *REBOOTS[:KEPT], entry(later, previous=NEWER))
    assert rolling_back(found, later).reason == f"left alone: upgrade/q3/a has since taken it to {NEW}"
