"""Once evictions have begun, spares the work whose declared limit still leaves time to take its nodes."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

from scheduler.placement.candidates import Candidate
from scheduler.placement.prospects import prospect_of
from scheduler.rollout.queue import CandidateQueue

# Each reckoning is a pass over the candidates, so many are judged together.
_MOST_RECKONINGS = 16


def worth_waiting_for(queue: CandidateQueue, busy: Sequence[Candidate]) -> dict[Candidate, datetime]:
    """Each with the time by which its work has ended."""
    deadline, now = queue.record.deadline, queue.now
    if deadline is None or queue.record.spec.deadline is None or deadline <= now:
        return {}
    ends = {each: _end(queue, each) for each in busy}
    limited = [each for each in busy if now.timestamp() < ends[each] < deadline.timestamp()]
    limited.sort(key=lambda each: (-ends[each], each.nodes))
    spared: list[Candidate] = []
    size = math.ceil(len(limited) / _MOST_RECKONINGS) or 1
    # Whatever ends at a time or later must fit between then and the deadline.
    for first in range(0, len(limited), size):
        more = limited[first : first + size]
        if ends[more[0]] <= queue.evictions_begin(spared + more, canary=False).timestamp():
            spared += more
    return {each: datetime.fromtimestamp(ends[each], UTC) for each in spared}


def _end(queue: CandidateQueue, candidate: Candidate) -> float:
    return max(each.until for each in prospect_of.each(queue.snapshot, queue.policy, candidate.nodes))
