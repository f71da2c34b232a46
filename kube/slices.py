"""Spreads a first look at a large fleet over several turns of the event loop, so that heartbeats go on."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from models.cluster.memo import AllowanceSpent
from models.snapshot import Snapshot

Result = TypeVar("Result")

# About a third of a second of work.
_ANSWERS = 2500
_BREATH_SECONDS = 0.02


async def in_slices(snapshot: Snapshot, look: Callable[[], Result]) -> Result:
    """`look` must change nothing. It is begun again and again, and gets further with what is remembered."""
    allowance = _ANSWERS
    while True:
        with suppress(AllowanceSpent), snapshot.memo.allowing(allowance):
            return look()
        await asyncio.sleep(_BREATH_SECONDS)
        # So it ends even in a cluster whose changes outdate the answers as fast as they are found.
        allowance += allowance // 20
