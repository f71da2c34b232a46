"""Promise 1: no claim is granted beyond the budget, and nothing is disrupted without a claim."""

from collections.abc import Iterator

from lab.api import Object
from lab.referee.evidence import Change, Evidence
from lab.referee.policy import nodes_allowed
from lab.referee.rollouts import members
from lab.referee.timeline import ledger_content


def claims_within_budget(evidence: Evidence) -> Iterator[str]:
    books = _Books(evidence)
    seen_pods: set[str] = set()
    for change in evidence.changes:
        facts = change.facts
        if change.kind == "node":
            books.follow_node(change)
        elif change.kind == "ledger":
            granted = books.follow_ledger(change)
            if granted and evidence.engine_write_behind(change):
                yield from books.objections(granted, change)
        elif change.kind == "pod" and change.uid not in seen_pods:
            seen_pods.add(change.uid)
            disrupts = facts["engine"] and facts["task"] in ("install", "reset", "reboot")
            if disrupts and evidence.engine_write_behind(change) and not books.held(facts["node"], change.at):
                yield f"{facts['node']} was sent {facts['task']} pod {facts['name']} without a claim"


class _Books:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._ledger: Object = {}
        self._claims: dict[str, Object] = {}
        self._released_at: dict[str, float] = {}
        self._gpu_nodes: set[str] = set()
        self._removed_at: list[float] = []
        self._down_since: dict[str, float] = {}
        self._back_at: dict[str, float] = {}

    def follow_node(self, change: Change) -> None:
        name = change.facts["name"]
        counts = change.facts["gpu"] and not change.gone
        if counts:
            self._gpu_nodes.add(name)
        elif name in self._gpu_nodes:
            self._gpu_nodes.remove(name)
            self._removed_at.append(change.at)
        if counts and (change.facts["cordoned"] or not change.facts["ready"]):
            # The engine has long known that a node it holds is unavailable.
            self._down_since.setdefault(name, 0.0 if name in self._claims else change.at)
        elif self._down_since.pop(name, None) is not None and name not in self._claims:
            self._back_at[name] = change.at

    def follow_ledger(self, change: Change) -> set[str]:
        """Returns the nodes newly claimed. A claim handed from one owner to another is not new."""
        # Nor is one that is entered again after the ledger was lost.
        if change.gone:
            return set()
        try:
            self._ledger = ledger_content(change.facts)
            claims = {node: dict(claim) for node, claim in (self._ledger.get("claims") or {}).items()}
        except (ValueError, TypeError, AttributeError):
            return set()
        earlier, self._claims = self._claims, claims
        self._released_at |= dict.fromkeys(earlier.keys() - claims.keys(), change.at)
        return {
            n for n, claim in claims.items() if n not in earlier or earlier[n].get("uid") != claim.get("uid")
        }

    def held(self, node: str, at: float) -> bool:
        return node in self._claims or self._released_at.get(node, 0.0) > at - self._evidence.moment

    def objections(self, granted: set[str], change: Change) -> Iterator[str]:
        claim = f"the claim on {', '.join(sorted(granted))}"
        policies = self._evidence.policies_around(change.at)
        if change.facts.get("stop") and any(self._claims[n].get("purpose") != "maintenance" for n in granted):
            yield f"{claim} was granted while the engine was stopped"
        automatic = (self._claims[n] for n in granted if not self._claims[n].get("byPerson"))
        if self._ledger.get("breaker") and any(each.get("purpose") != "maintenance" for each in automatic):
            yield f"{claim} was granted while the breaker was open"
        if len(self._claims) > (cap := max(policy.max_parallel for policy in policies)):
            yield f"{claim} made {len(self._claims)} claims, and budget.maxParallel is {cap}"

        lately = change.at - self._evidence.moment
        costly = {n for n in granted if n not in self._down_since and self._back_at.get(n, 0.0) <= lately}
        if not costly:
            return
        fleet = len(self._gpu_nodes) + sum(at > lately for at in self._removed_at)
        known_down = {node for node, since in self._down_since.items() if since <= lately}
        unavailable = known_down | (self._claims.keys() & self._gpu_nodes)
        allowed = max(nodes_allowed(policy.max_unavailable, fleet) or 0 for policy in policies)
        if len(unavailable) > allowed:
            listed = ", ".join(sorted(unavailable))
            yield f"{claim} made {len(unavailable)} nodes unavailable ({listed}), and the budget is {allowed}"
        for upgrade in filter(None, {self._claims[node].get("upgrade") for node in costly}):
            spec = (self._ledger.get("upgrades") or {}).get(upgrade, {}).get("spec", {})
            share = str(spec.get("maxUnavailable"))
            selected = members(self._evidence, upgrade, spec, change) if share.endswith("%") else 0
            own_limit = nodes_allowed(share, selected)
            held = sum(each.get("upgrade") == upgrade for each in self._claims.values())
            if own_limit is not None and held > own_limit:
                yield f"{claim} gave upgrade {upgrade} {held} nodes, and its maxUnavailable is {own_limit}"
