"""The real decisions keep the promises under any order of events, and the sequences would notice if not."""

import os
from collections import Counter

import pytest

from scheduler.claims import budget, holding
from scheduler.claims.membership import Membership
from scheduler.drain import putting_back, stops, verdict
from scheduler.drain.pdb import pdbs_of
from scheduler.drain.removal import Removal, Way
from scheduler.rollout import assessment, progress
from scheduler.workloads.loss import Loss
from tests.model.referee import Broken
from tests.model.sequence import Sequence

pytestmark = pytest.mark.model

SEQUENCES, AT_ONCE = 100_000 if os.environ.get("GPUREFIT_CHAOS") else 2_000, 500
REACHED = (
    "upgraded quarantined given-back handed-over repaired forced soaking aborting incomplete rolled-back"
    " suspended surged rebooted kept scheduled awaiting-approval released"
)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("first", range(0, SEQUENCES, AT_ONCE))
def test_the_promises_hold(first):
    seen = sum((Sequence(seed).run() for seed in range(first, first + AT_ONCE)), Counter())
    assert [situation for situation in REACHED.split() if not seen[situation]] == []


def abort_of_the_same_attempt(policy, ledger, claim, node):
    record = ledger.upgrades.get(claim.upgrade)
    return "aborted" if record and record.aborted and record.attempt == claim.attempt else None


def force_under_any_pdb(snapshot, policy, found, state):
    pods = [pod for pod in found.remaining if not pod.deleted_at]
    return [
        Removal(pod, Way.FORCE) for pod in pods if policy.drain.force_after_timeout and pdbs_of(snapshot, pod)
    ]


def resume_only_under_its_claim(snapshot, ledger, item, mark):
    return mark.at if ledger.holds(mark.node, mark.token) else None


def nothing(*_):
    return None


MISTAKES = {
    "a node leaves its upgrade with its label": (
        Membership,
        "has_claimed",
        nothing,
        {"promise 11", "rollback"},
    ),
    "an old upgrade undoes a later one": (progress._superseded, "_compute", nothing, {"order"}),
    "commands miss earlier claims": (holding, "claim_withdrawn", abort_of_the_same_attempt, {"promise 11"}),
    "force deletes whatever a PDB selects": (verdict, "force_at_timeout", force_under_any_pdb, {"promise 7"}),
    "a struck version still costs jobs": (holding, "install_refusal", nothing, {"policy"}),
    "a node leaves its pool with its label": (budget, "with_lost_labels", lambda node: node, {"promise 12"}),
    "evictions cost a Job nothing": (stops, "_loss", lambda *_: Loss(), {"promise 13"}),
    "only a live claim resumes a Job": (
        putting_back,
        "_resume_at",
        resume_only_under_its_claim,
        {"promise 13"},
    ),
    "a faulty node is claimed for ever": (assessment, "faults_against_upgrade", nothing, {"ending"}),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_that_is_put_back_is_found(monkeypatch, mistake):
    owner, name, wrong, promises = MISTAKES[mistake]
    monkeypatch.setattr(owner, name, wrong)
    for seed in range(2_000):
        try:
            Sequence(seed).run()
        except Broken as broken:
            if broken.promise in promises:
                print(f"seed {seed}: {broken}")
                return
    pytest.fail("no sequence noticed")
