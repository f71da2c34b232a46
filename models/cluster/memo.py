"""Remembers results for as long as nothing that they read has changed."""

from collections.abc import Callable, Collection, Hashable
from typing import Any


class Answers(dict[Hashable, Any]):
    """One question's answers by key. A known one costs no more than a lookup, which a fleet multiplies."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, memo: "Memo", compute: Callable[[Any], object]) -> None:
        self._memo, self._compute = memo, compute

    def __missing__(self, key: Hashable) -> object:
        result = self[key] = self._memo.trace((self, key), self._compute)
        return result

    def one(self, key: Hashable) -> Any:
        self._memo.read((self, key))
        return self[key]

    def each(self, keys: Collection[Hashable]) -> list[Any]:
        if self._memo.is_tracing:
            return list(map(self.one, keys))
        return list(map(self.__getitem__, keys))


_Answer = tuple[Answers, Hashable]


class Memo:
    """Notes what each computation reads, other remembered results included. For one thread only."""

    def __init__(self) -> None:
        self._questions: dict[Hashable, Answers] = {}
        self.assumption: object = None
        self._reads: dict[_Answer, tuple[Hashable, ...]] = {}
        self._readers: dict[Hashable, set[_Answer]] = {}
        self._reading: set[Hashable] | None = None

    def assume(self, assumption: object) -> None:
        """Names what all results rest on beside their reads. A different one forgets them all."""
        if assumption != self.assumption:
            self._questions.clear()
            self._reads.clear()
            self._readers.clear()
        self.assumption = assumption

    def answers(self, question: Hashable, compute: Callable[[Any], object]) -> Answers:
        if question not in self._questions:
            self._questions[question] = Answers(self, compute)
        return self._questions[question]

    @property
    def is_tracing(self) -> bool:
        return self._reading is not None

    def trace(self, answer: _Answer, compute: Callable[[Any], object]) -> object:
        outer = self._reading
        self._reading = reads = set[Hashable]()
        try:
            result = compute(answer[1])
        finally:
            self._reading = outer
        self._reads[answer] = tuple(reads)
        for source in reads:
            self._readers.setdefault(source, set()).add(answer)
        return result

    def read(self, source: Hashable) -> None:
        if self._reading is not None:
            self._reading.add(source)

    def changed(self, source: Hashable) -> None:
        for answer in self._readers.pop(source, ()):
            answer[0].pop(answer[1], None)
            for other in self._reads.pop(answer, ()):
                if readers := self._readers.get(other):
                    readers.discard(answer)
                    if not readers:
                        del self._readers[other]
            self.changed(answer)
