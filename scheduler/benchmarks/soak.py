"""Whether one answer from Prometheus shows a canary to be worse than the nodes that were not upgraded."""

import math
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from statistics import median
from typing import NamedTuple

from models.policy.soak import SoakPolicy, SoakQuery
from scheduler.benchmarks.promql import lookback
from scheduler.common.text import counted, some

INCONCLUSIVE = "inconclusive"
# Three standard deviations, as the median absolute deviation estimates them.
_DEVIATIONS = 3 * 1.4826
# More canaries than this are one matter, which keeps the ledger and the reason short.
_MOST_NAMED = 3


class Comparison(NamedTuple):
    matters: list[str]
    """`worse/<canary>`, `worse/many` and `inconclusive`. Without any, every canary has passed."""
    summary: str


class _Norm(NamedTuple):
    """Its numbers are costs, so higher is worse, whichever way the query goes."""

    median: float
    limit: float
    basis: str


def warm_up(settings: SoakPolicy, query: SoakQuery) -> timedelta:
    """Until a canary has been back this long, the query still sees its drain and its reboot."""
    return settings.settle + (lookback(query.expr) if query.lookback is None else query.lookback)


def soak_length(settings: SoakPolicy, asked: timedelta) -> timedelta:
    """A soak is made long enough for each query to be asked once."""
    return max([asked, *(warm_up(settings, query) for query in settings.queries.values())])


def unanswered(cause: str) -> Comparison:
    return Comparison([INCONCLUSIVE], cause)


def compare(
    query: SoakQuery,
    values: Mapping[str, Sequence[float]],
    canaries: Collection[str],
    others: Collection[str],
    models: Mapping[str, str],
    min_others: int,
) -> Comparison:
    """`values` has each node's series, and `models` each node's GPU model."""
    sign = 1 if query.better == "lower" else -1
    costs = {node: cost for node, series in values.items() if (cost := _worst(series, sign)) is not None}
    norms = {
        model: _norm(query, costs, others, models, model, min_others)
        for model in {models[name] for name in canaries}
    }
    doubts, judged = set(), {}
    if silent := [name for name in canaries if name not in costs]:
        doubts.add(f"there is no finite value for {some(silent)}")
    for name in sorted(costs.keys() & set(canaries)):
        if isinstance(norm := norms[models[name]], str):
            doubts.add(norm)
        else:
            judged[name] = norm
    ranked = sorted(judged, key=lambda name: judged[name].limit - costs[name])
    worse = [name for name in ranked if costs[name] > judged[name].limit]
    phrases = [
        f"{name} has {_shown(costs[name], sign)}, {'beyond' if worse else 'within'} the limit of "
        f"{_shown(judged[name].limit, sign)} (the median of {judged[name].basis} is "
        f"{_shown(judged[name].median, sign)})"
        for name in worse[:_MOST_NAMED] or ranked[:1]
    ]
    matters = [f"worse/{name}" for name in worse]
    if len(worse) > _MOST_NAMED:
        matters, phrases = ["worse/many"], [f"{len(worse)} of {len(canaries)} canaries are worse", phrases[0]]
    if doubts:
        matters.append(INCONCLUSIVE)
    return Comparison(matters, ", and ".join([*phrases, *sorted(doubts)[:_MOST_NAMED]]))


def _worst(series: Sequence[float], sign: int) -> float | None:
    """An idle GPU's ratio is NaN and says nothing of the others. An infinite worst value hides theirs."""
    worst = max((sign * value for value in series if not math.isnan(value)), default=math.inf)
    return worst if math.isfinite(worst) else None


def _norm(
    query: SoakQuery,
    costs: Mapping[str, float],
    others: Collection[str],
    models: Mapping[str, str],
    model: str,
    min_others: int,
) -> _Norm | str:
    """What is normal for a canary of this model, or why that is not known."""
    alike = [name for name in others if models[name] == model]
    known = sorted(costs[name] for name in alike or others if name in costs)
    kind = "" if len(alike) == len(others) else " with the same GPUs" if alike else " with different GPUs"
    basis = counted(len(known), "other node") + kind
    if len(known) < min_others:
        return f"there are values for {basis}, but soak.minOthers is {min_others}"
    middle = median(known)
    spread = _DEVIATIONS * median(abs(cost - middle) for cost in known)
    # Most error counts are zero and show no spread, yet a count that a tenth of the others reach is normal.
    common = known[9 * (len(known) - 1) // 10]
    limit = max(middle + max(query.tolerance * abs(middle), query.margin, spread), common)
    return _Norm(middle, limit, basis)


def _shown(cost: float, sign: int) -> str:
    # Adding zero turns -0 into 0.
    return f"{sign * cost + 0.0:.5g}"
