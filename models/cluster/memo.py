"""Remembers results for as long as nothing that they read has changed."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Memo:
    """Notes what each computation reads, other remembered results included. For one thread only."""

    def __init__(self) -> None:
        self._results: dict[Hashable, tuple[Any, tuple[Hashable, ...]]] = {}
        self._readers: dict[Hashable, set[Hashable]] = {}
        self._reading: set[Hashable] | None = None
        self.assumption: object = None

    def assume(self, assumption: object) -> None:
        """Names what all results rest on beside their reads. A different one forgets them all."""
        if assumption != self.assumption:
            self._results.clear()
            self._readers.clear()
        self.assumption = assumption

    def recall(self, key: Hashable, compute: Callable[..., Result], *arguments: object) -> Result:
        outer = self._reading
        if outer is not None:
            outer.add(key)
        if known := self._results.get(key):
            result: Result = known[0]
            return result
        self._reading = reads = set[Hashable]()
        try:
            result = compute(*arguments)
        finally:
            self._reading = outer
        self._results[key] = (result, tuple(reads))
        for source in reads:
            self._readers.setdefault(source, set()).add(key)
        return result

    def read(self, source: Hashable) -> None:
        if self._reading is not None:
            self._reading.add(source)

    def changed(self, source: Hashable) -> None:
        for key in self._readers.pop(source, ()):
            _, reads = self._results.pop(key, (None, ()))
            for other in reads:
                if readers := self._readers.get(other):
                    readers.discard(key)
                    if not readers:
                        del self._readers[other]
            self.changed(key)
