"""The policy and the ledger as they lie in their ConfigMaps."""

from pydantic import ValidationError

from models import keys
from models.cluster.base import ConfigMap
from models.document import InputError, read_document
from models.ledger import Ledger
from models.policy import Policy
from models.snapshot import Snapshot


class LedgerDamaged(Exception):
    pass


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
    try:
        # An absent key is no damage: kubectl may have created the ConfigMap just to stop the engine.
        ledger = Ledger.model_validate_json(configmap.data.get(keys.LEDGER_KEY, "{}"))
    except ValidationError as error:
        for problem in error.errors():
            if problem["loc"] == ("version",) and isinstance(problem["input"], int) and problem["input"] > 1:
                later = f"has format {problem['input']}, which needs a later release of gpurefit"
                raise LedgerTooNew(f"ConfigMap {keys.LEDGER_CONFIGMAP} {later}") from None
        raise LedgerDamaged(
            f"ConfigMap {keys.LEDGER_CONFIGMAP} cannot be read: {error.errors()[0]['msg']}"
        ) from None
    ledger.stop = configmap.data.get(keys.STOP_KEY, "").strip()
    return ledger


def write_ledger(ledger: Ledger) -> dict[str, str]:
    return {keys.LEDGER_KEY: ledger.model_dump_json(exclude_none=True), keys.STOP_KEY: ledger.stop}
