"""Keeps the answers that cost a request to the API server, so that open pages do not ask on every tick."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from kube.api import KubeError

Value = TypeVar("Value")

_MOST_KEPT = 16
_FIRST_WAIT_SECONDS = 1
_SHORTEST_SECONDS = 0.5
_RETRY_SECONDS = 5
# The rest between two readings, as a multiple of what the last one took.
_REST = 3


class _Answer(Generic[Value]):
    def __init__(self, subject: object) -> None:
        self.subject = subject
        self.changed_at = self.asked_at = self.answered_at = -math.inf
        self.reading: asyncio.Task[None] | None = None
        self.value: Value | None = None
        self.error: Exception | None = None

    def is_due(self, lifetime: float, now: float) -> bool:
        if self.reading is None or not self.reading.done():
            return self.reading is None
        if self.error:
            lifetime = min(lifetime, _RETRY_SECONDS)
        # A record is written a moment after what it records, so a change is read at doubling intervals.
        wanted = min(lifetime, self.asked_at - self.changed_at)
        rest = _REST * (self.answered_at - self.asked_at)
        return now - self.answered_at >= max(_SHORTEST_SECONDS, wanted, rest)

    async def take(self, read: Callable[[], Awaitable[Value]]) -> None:
        self.asked_at = time.monotonic()
        try:
            self.value, self.error = await read(), None
        except Exception as error:
            self.error = error
            # What could not be renewed is still worth showing.
            if not (isinstance(error, KubeError) and error.transient):
                self.value = None
        self.answered_at = time.monotonic()


class Answers(Generic[Value]):
    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._kept: dict[Hashable, _Answer[Value]] = {}

    async def get(
        self, question: Hashable, read: Callable[[], Awaitable[Value]], subject: object = None
    ) -> tuple[Value | None, Exception | None]:
        """The latest answer, and what `read` last raised. There is neither while the first is on its way.

        `subject` is what the cache knows of the matter. A change to it has the answer read again.
        """
        answer = self._kept.pop(question) if question in self._kept else _Answer[Value](subject)
        self._kept[question] = answer
        if len(self._kept) > _MOST_KEPT and (oldest := self._kept.pop(next(iter(self._kept))).reading):
            oldest.cancel()
        now = time.monotonic()
        if subject != answer.subject:
            answer.subject, answer.changed_at = subject, now
        if answer.is_due(self._lifetime, now):
            answer.reading = asyncio.create_task(answer.take(read))
            await asyncio.wait([answer.reading], timeout=_FIRST_WAIT_SECONDS)
        return answer.value, answer.error
