"""A workflow run's trace is named after the run.

So every worker arrives at the same IDs, before and after a crash, whoever started the workflow, and no
history holds a tracing header.
"""

from hashlib import sha256
from typing import NamedTuple


class RunIds(NamedTuple):
    trace: int
    root_span: int


def ids_of(run_id: str) -> RunIds:
    # Not the UUID itself: its fixed bits would mislead a sampler.
    digest = sha256(run_id.encode()).digest()
    return RunIds(int.from_bytes(digest[:16]), int.from_bytes(digest[16:24]))
