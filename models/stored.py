"""The policy and the ledger as they lie in their ConfigMaps."""

from pydantic import ValidationError
from pydantic_core import ErrorDetails, from_json, to_json

from models import keys
from models.cluster.base import ConfigMap
from models.document import InputError, read_document
from models.ledger import Ledger
from models.lenient import carried_over, holder_of
from models.policy import Policy
from models.snapshot import Snapshot


class LedgerDamaged(Exception):
    def __init__(self, message: str = "", rest: Ledger | None = None) -> None:
        super().__init__(message)
        self.rest = rest or Ledger()
        """What could still be read."""


class LedgerTooNew(LedgerDamaged):
    """Unreadable to us, but not to be written over."""


def our_configmap(snapshot: Snapshot, name: str) -> ConfigMap | None:
    return snapshot.all(ConfigMap).get(f"{keys.NAMESPACE}/{name}")


def read_policy(configmap: ConfigMap | None) -> Policy:
    try:
        return read_document(Policy, configmap.data.get(keys.POLICY_KEY, "") if configmap else "")
    except InputError as error:
        raise InputError(f"ConfigMap {keys.POLICY_CONFIGMAP}: {error}") from None


def read_ledger(configmap: ConfigMap | None) -> Ledger:
    if configmap is None:
        return Ledger()
    # An absent key is no damage: kubectl may have created the ConfigMap just to stop the engine.
    text = _joined(configmap)
    try:
        ledger = Ledger.model_validate_json(text)
    except ValidationError as error:
        ledger = _read_leniently(text, error.errors())
    ledger.stop = configmap.data.get(keys.STOP_KEY, "").strip()
    return ledger


def _joined(configmap: ConfigMap) -> str:
    """The ledger as one document, with the records that are stored apart."""
    text, apart = configmap.data.get(keys.LEDGER_KEY, "{}"), configmap.data.get(keys.ROLLOUTS_KEY)
    if apart in (None, "", "{}"):
        return text
    try:
        document = from_json(text)
        # Release 0.1.0 may have used a name again. No name is in both places otherwise.
        document["upgrades"] = from_json(apart or "") | document.get("upgrades", {})
    except (ValueError, TypeError, AttributeError):
        # Reading the text reports its own damage. A lost record pauses its rollout.
        return text
    return to_json(document).decode()


def _read_leniently(text: str, problems: list[ErrorDetails]) -> Ledger:
    """Entry by entry, so that one which a later release wrote costs no other."""
    for problem in problems:
        if problem["loc"] == ("version",) and isinstance(problem["input"], int) and problem["input"] > 1:
            later = f"has format {problem['input']}, which needs a later release of gpurefit"
            raise LedgerTooNew(f"ConfigMap {keys.LEDGER_CONFIGMAP} {later}")
    damage = f"ConfigMap {keys.LEDGER_CONFIGMAP} cannot be read: "
    if not problems[0]["loc"]:
        raise LedgerDamaged(damage + problems[0]["msg"])

    document, unreadable, vital = from_json(text), set[tuple[int | str, ...]](), []
    for problem in problems:
        match problem["loc"], problem["type"]:
            case (*_, key), "extra_forbidden":
                del holder_of(document, problem)[key]
            case ("claims", _, "purpose"), "literal_error":
                # Whatever it is for, it has the node and counts against the budget.
                holder_of(document, problem)["purpose"] = "maintenance"
            case ("upgrades", _, "result", "phase"), "literal_error":
                holder_of(document, problem)["phase"] = "incomplete"
            case ("upgrades" | "stalls" | "requests", _, *_), _:
                unreadable.add(problem["loc"][:2])
            case _:
                # Without all its claims and its breaker, the ledger would allow too much.
                unreadable.add(problem["loc"][:1])
                vital.append(problem["msg"])
    for place in unreadable:
        del (document[place[0]] if len(place) > 1 else document)[place[-1]]
    rest = Ledger.model_validate(document)
    if vital:
        raise LedgerDamaged(damage + vital[0], rest)
    return rest


def write_ledger(ledger: Ledger, over: tuple[ConfigMap, Ledger] | None = None) -> dict[str, str]:
    """`over` is what it replaces, as stored and as read. What was not understood of that is kept."""
    text = _dump(ledger)
    if over and (stored := _joined(over[0])) != (read := _dump(over[1])):
        text = to_json(carried_over(from_json(stored), from_json(read), from_json(text))).decode()
    data = {keys.LEDGER_KEY: text, keys.STOP_KEY: ledger.stop}
    newer = {name for name, record in ledger.upgrades.items() if not record.spec.is_plain}
    if newer or over is None or over[0].data.get(keys.ROLLOUTS_KEY, "{}") != "{}":
        document = from_json(text)
        records = document["upgrades"]
        # A record that we cannot read is no more readable to release 0.1.0.
        apart = {
            name: records.pop(name) for name in [*records] if name in newer or name not in ledger.upgrades
        }
        data[keys.LEDGER_KEY], data[keys.ROLLOUTS_KEY] = to_json(document).decode(), to_json(apart).decode()
    return data


def _dump(ledger: Ledger) -> str:
    return ledger.model_dump_json(exclude_none=True)
