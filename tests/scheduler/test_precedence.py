"""A rollback undoes only its own work, also when the ledger has forgotten the start that did it."""

import pytest

from scheduler.rollout.progress import NodeProgress, node_progress
from tests.builders import NOW, snapshot_of
from tests.scheduler.claim_scenes import HOUR, NEW, NEWER, at_version, entry, ledger_of, upgrade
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
