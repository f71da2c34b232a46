"""Judges a node's runs after a change against its own runs before."""

import math
from collections.abc import Sequence
from typing import Literal

from models.measurement import Comparison, Run
from models.policy.benchmarks import Benchmark
from scheduler.benchmarks.shift import (
    Shift,
    cost_of_loss,
    loss_of,
    percent,
    sample_of,
    shift_between,
    value_of,
)
from scheduler.benchmarks.tally import Tally, tally, usual_figures

Verdict = Literal["passed", "regressed", "doubtful", "inconclusive"]

# A rollout that measures 100 nodes should pause for nothing less than once in 100 times.
_FALSE_ALARM = 1e-4
# This far out, noise takes a trimmed t past Student's tables up to about twice as often as they say.
_HEAVIER_TAIL = 2
# The runs stop early only if the loss is on one side of the tolerance, but for this chance.
_WRONG_SIDE = 0.01
# An alarm takes about seven standard errors, which should fit into the tolerance.
_ERRORS_IN_TOLERANCE = 8
# Noise excuses no loss as large as this, and a figure three times worse needs no statistics.
_LARGE_LOSS = 0.25
_COLLAPSE = math.log(3)
# A policy with very few runs can prove next to nothing, yet must not pass a plain loss. With two runs
# a side, noise reaches this many standard errors in under 1% of rollouts with three canaries.
_PLAIN_ERRORS = 13
# A failure or a problem is believed once a repeat has shown it too.
_CONFIRMED = 2

_WORST_FIRST: tuple[Verdict, ...] = ("regressed", "inconclusive", "doubtful", "passed")


def baseline_wanted(benchmark: Benchmark, before: Sequence[Run]) -> bool:
    """Whether to run again before the change. Noisy runs are repeated now, as there is no way back."""
    figures = usual_figures(before)
    old = tally(before, figures)
    if len(before) >= benchmark.max_runs or max(len(old.failures), len(old.problems)) >= _CONFIRMED:
        return False
    if len(old.results) < benchmark.runs or before[-1].failure is not None:
        return True
    enough = cost_of_loss(benchmark.tolerance, benchmark.better) / _ERRORS_IN_TOLERANCE
    samples = (sample_of(old.values(figure), benchmark) for figure in figures)
    return any(sample.size < benchmark.runs or sample.error > enough for sample in samples)


def baseline_problem(benchmark: Benchmark, before: Sequence[Run]) -> str | None:
    """Why the finished runs before the change are no basis for a comparison."""
    old = tally(before, usual_figures(before))
    if len(old.failures) >= _CONFIRMED or (old.failures and before[-1].failure is not None):
        return f"{len(old.failures)} of {len(before)} runs failed before the change: {old.failures[-1]}"
    return _too_few(benchmark, old, "before") if len(old.results) < benchmark.runs else None


def compare(benchmark: Benchmark, before: Sequence[Run], after: Sequence[Run]) -> Comparison:
    """To be asked after every run, for as long as it answers `doubtful`. The worst figure decides."""
    if problem := baseline_problem(benchmark, before):
        return Comparison(verdict="inconclusive", reason=problem)
    figures = usual_figures(before)
    old, new = tally(before, figures), tally(after, figures)
    last = len(after) >= benchmark.max_runs
    unsettled: Verdict = "inconclusive" if last else "doubtful"

    if len(new.failures) >= _CONFIRMED:
        reason = (
            f"{len(new.failures)} of {len(after)} runs failed after the change, "
            f"and {len(old.failures) or 'none'} of {len(before)} before: {new.failures[-1]}"
        )
        return Comparison(verdict="inconclusive" if old.failures else "regressed", reason=reason)
    if len(new.problems) >= _CONFIRMED:
        reason = f"{len(new.problems)} of {len(after)} runs after the change gave no result"
        return Comparison(verdict="inconclusive", reason=f"{reason}: {new.problems[-1]}")
    if after and after[-1].failure is not None:
        return Comparison(verdict=unsettled, reason=f"the last run failed: {after[-1].failure}")
    if len(new.results) < benchmark.runs:
        return Comparison(verdict=unsettled, reason=_too_few(benchmark, new, "after"))

    if figures:
        found = _worst_figure(benchmark, figures, old, new, last=last)
    else:
        reason = f"{len(old.results)} runs passed before the change, and {len(new.results)} after"
        found = Comparison(verdict="passed", reason=reason)
    if new.failures:
        reason = f"{found.reason}; one run failed and its repeat did not: {new.failures[0]}"
        return found.model_copy(update={"reason": reason})
    return found


def _too_few(benchmark: Benchmark, runs: Tally, side: str) -> str:
    reason = f"{len(runs.results)} of the {benchmark.runs} results needed {side} the change are there"
    causes = runs.problems or runs.failures
    return f"{reason}: {causes[-1]}" if causes else reason


def _worst_figure(
    benchmark: Benchmark, figures: Sequence[str], old: Tally, new: Tally, *, last: bool
) -> Comparison:
    # The last look has the most runs, so it gets half of the chance, and the earlier ones share the rest.
    early_looks = benchmark.max_runs - benchmark.runs
    share = 1 if not early_looks else 0.5 if last else 0.5 / early_looks
    chance = _FALSE_ALARM / _HEAVIER_TAIL * share / len(figures)
    judged = []
    for figure in figures:
        before, after = sample_of(old.values(figure), benchmark), sample_of(new.values(figure), benchmark)
        judged.append(_judge(benchmark, figure, shift_between(before, after), chance, last=last))
    # A figure that passed in doubt goes first, so that a steady one does not hide its caveat.
    judged.sort(key=lambda each: (_WORST_FIRST.index(each[0].verdict), each[1], -(each[0].loss or 0)))
    return judged[0][0]


def _judge(
    benchmark: Benchmark, figure: str, shift: Shift, chance: float, *, last: bool
) -> tuple[Comparison, bool]:
    """The verdict on one figure, and whether the runs have settled it."""
    better = benchmark.better
    tolerance = cost_of_loss(benchmark.tolerance, better)
    doubt = shift.margin(_WRONG_SIDE)
    real = shift.cost > shift.margin(chance)
    beyond = shift.cost - (0 if last else doubt) > tolerance
    before, after = value_of(shift.before, better), value_of(shift.after, better)
    loss = loss_of(shift.cost, better)

    verdict: Verdict
    caveat = ""
    if (real and beyond) or shift.cost > max(_COLLAPSE, tolerance + _COLLAPSE / 2):
        verdict = "regressed"
    elif shift.cost + doubt <= tolerance:
        verdict = "passed"
    elif not last:
        verdict, caveat = "doubtful", ", but more runs are needed to be sure"
    elif beyond and shift.cost > _PLAIN_ERRORS * shift.error:
        verdict, caveat = "inconclusive", ", but the runs are too few to be sure"
    elif beyond and loss >= _LARGE_LOSS:
        verdict, caveat = "inconclusive", ", but the runs vary too much to tell that from noise"
    else:
        most = percent(loss_of(shift.cost + doubt, better))
        verdict, caveat = "passed", f", but the runs vary so much that the loss could be none or up to {most}"
        if real:
            caveat = f", but the loss could be up to {most}"
    reason = f"{figure} {_movement(before, after, loss)}, and the tolerance is {percent(benchmark.tolerance)}"
    found = Comparison(
        verdict=verdict, reason=reason + caveat, figure=figure, before=before, after=after, loss=loss
    )
    return found, not caveat


def _movement(before: float, after: float, loss: float) -> str:
    old, new = f"{float(f'{before:.4g}'):.12g}", f"{float(f'{after:.4g}'):.12g}"
    if old == new:
        return f"stayed at {old}"
    return f"{'rose' if after > before else 'fell'} {percent(abs(loss))}, from {old} to {new}"
