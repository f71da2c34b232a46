"""Spreads a first look at a large fleet over several turns of the event loop, so that heartbeats go on."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from models.cluster.memo import AllowanceSpent
from models.snapshot import Snapshot

Result = TypeVar("Result")

# About a third of a second of work.
_ANSWERS = 2500


async def in_slices(snapshot: Snapshot, look: Callable[[], Result]) -> Result:
    """`look` must be safe to repeat. It is begun again and again, and gets on with what is remembered."""
    allowance = _ANSWERS
    while True:
        began = time.monotonic()
        with suppress(AllowanceSpent), snapshot.memo.allowing(allowance):
            return look()
        # Taking up one activity needs several turns of the loop, and dozens may be waiting.
        await asyncio.sleep((time.monotonic() - began) / 2)
        # So it ends even in a cluster whose changes outdate the answers as fast as they are found.
        allowance += allowance // 20
