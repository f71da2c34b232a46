"""What a later release may store opens entry by entry, and is written back whole."""

import json

import pytest

from models import keys
from models.cluster.base import ConfigMap
from models.history import Outcome, append_history, read_history
from models.stored import LedgerDamaged, read_ledger, write_ledger
from tests.scheduler.claim_scenes import claim, entry, ledger_of, upgrade

LEDGER = ledger_of(upgrade(spec={"canary": {}}), upgrade("q0", ended="completed"), claims={"a": claim()})


def stored(path, value):
    document = holder = json.loads(write_ledger(LEDGER)[keys.LEDGER_KEY])
    *parents, key = path.split(".")
    for parent in parents:
        holder = holder[parent]
    holder[key] = value
    data = {keys.LEDGER_KEY: json.dumps(document)}
    return document, ConfigMap.model_validate({"metadata": {"name": "ledger"}, "data": data})


@pytest.mark.parametrize(
    ("path", "value", "upgrades"),
    [
        ("schedules", {"x": 1}, {"q0", "q1"}),
        ("upgrades.q1.steps", ["kernel"], {"q0", "q1"}),
        ("upgrades.q1.spec.hooks", ["kernel"], {"q0", "q1"}),
        ("upgrades.q1.spec.canary.benchmark", "gemm", {"q0", "q1"}),
        ("upgrades.q0.result.phase", "expired", {"q0", "q1"}),
        ("upgrades.q0.spec.version", None, {"q1"}),
        ("upgrades.q0", 7, {"q1"}),
        ("claims.a.purpose", "benchmark", {"q0", "q1"}),
        ("claims.a.steps", ["kernel"], {"q0", "q1"}),
    ],
)
def test_what_is_not_understood_costs_no_other_entry_and_outlasts_a_write(path, value, upgrades):
    document, configmap = stored(path, value)
    ledger = read_ledger(configmap)
    assert (ledger.upgrades.keys(), [*ledger.claims]) == (upgrades, ["a"])

    changed = ledger.with_upgrade(ledger.upgrades["q1"].model_copy(update={"aborted": True}))
    document["upgrades"]["q1"]["aborted"] = True
    assert json.loads(write_ledger(changed, (configmap, ledger))[keys.LEDGER_KEY]) == document


def test_a_new_claim_inherits_nothing_from_the_last_on_its_node():
    _, configmap = stored("claims.a.steps", ["kernel"])
    ledger = read_ledger(configmap)
    changed = ledger.with_claims({"a": claim(token="next")})
    assert json.loads(write_ledger(changed, (configmap, ledger))[keys.LEDGER_KEY]) == json.loads(
        write_ledger(changed)[keys.LEDGER_KEY]
    )


@pytest.mark.parametrize(("path", "value"), [("claims", 3), ("claims.a.since", "soon"), ("breaker", "open")])
def test_a_damaged_claim_or_breaker_is_damage_but_the_records_are_kept(path, value):
    with pytest.raises(LedgerDamaged) as damage:
        read_ledger(stored(path, value)[1])
    assert damage.value.rest.upgrades == LEDGER.upgrades


GOOD = entry(upgrade()).model_dump(mode="json", exclude_defaults=True)


@pytest.mark.parametrize(
    ("odd", "read"),
    [
        (GOOD | {"outcome": "benchmarked"}, Outcome.SKIPPED),
        (GOOD | {"purpose": "benchmark"}, Outcome.UPGRADED),
        (GOOD | {"steps": ["kernel"]}, Outcome.UPGRADED),
        (GOOD | {"at": "soon"}, None),
        ({"outcome": []}, None),
        ("text", None),
        (None, None),
    ],
)
def test_one_odd_entry_costs_a_history_nothing(odd, read):
    annotation = json.dumps([odd, GOOD])
    assert [each.outcome for each in read_history(annotation)] == [*filter(None, [read]), Outcome.UPGRADED]
    assert json.loads(append_history(annotation, entry(upgrade()))) == [odd, GOOD, GOOD]
