"""Remembers results for as long as nothing that they read has changed."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

_FEW_READERS = 8


class AllowanceSpent(BaseException):
    """Not an Exception, so that it passes the handlers which keep one odd object from spoiling a look."""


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


class _Source:
    """Something that answers have read. A large fleet has 200,000, and most have one reader."""

    __slots__ = ("name", "readers")

    def __init__(self, name: Hashable) -> None:
        self.name = name
        # A tuple takes a quarter of a small set's memory.
        self.readers: tuple[_Answer, ...] | set[_Answer] = ()

    def add(self, answer: _Answer) -> None:
        if isinstance(self.readers, set):
            self.readers.add(answer)
        elif len(self.readers) < _FEW_READERS:
            self.readers += (answer,)
        else:
            self.readers = {*self.readers, answer}

    def discard(self, answer: _Answer) -> None:
        if isinstance(self.readers, set):
            self.readers.discard(answer)
        else:
            self.readers = tuple(each for each in self.readers if each != answer)


class Memo:
    """Notes what each computation reads, other remembered results included. For one thread only."""

    def __init__(self) -> None:
        self._questions: dict[Hashable, Answers] = {}
        self.assumption: object = None
        self._reads: dict[_Answer, tuple[_Source, ...]] = {}
        self._sources: dict[Hashable, _Source] = {}
        self._reading: set[Hashable] | None = None
        self._allowance = math.inf

    def assume(self, assumption: object) -> None:
        """Names what all results rest on beside their reads. A different one forgets them all."""
        if assumption != self.assumption:
            self._questions.clear()
            self._reads.clear()
            self._sources.clear()
        self.assumption = assumption

    def answers(self, question: Hashable, compute: Callable[[Any], object]) -> Answers:
        if question not in self._questions:
            self._questions[question] = Answers(self, compute)
        return self._questions[question]

    @property
    def is_tracing(self) -> bool:
        return self._reading is not None

    @contextmanager
    def allowing(self, answers: int) -> Iterator[None]:
        """Raises AllowanceSpent once about that many have been computed. They stay remembered."""
        self._allowance = answers
        try:
            yield
        finally:
            self._allowance = math.inf

    def trace(self, answer: _Answer, compute: Callable[[Any], object]) -> object:
        outer = self._reading
        if outer is None and self._allowance <= 0:
            raise AllowanceSpent
        self._allowance -= 1
        self._reading = reads = set[Hashable]()
        try:
            result = compute(answer[1])
        finally:
            self._reading = outer
        known = self._sources
        sources = [known.get(name) or known.setdefault(name, _Source(name)) for name in reads]
        self._reads[answer] = tuple(sources)
        for source in sources:
            source.add(answer)
        return result

    def read(self, source: Hashable) -> None:
        if self._reading is not None:
            self._reading.add(source)

    def changed(self, source: Hashable) -> None:
        stale = self._sources.pop(source, None)
        for answer in stale.readers if stale else ():
            answer[0].pop(answer[1], None)
            for other in self._reads.pop(answer, ()):
                if self._sources.get(other.name) is other:
                    other.discard(answer)
                    if not other.readers:
                        del self._sources[other.name]
            self.changed(answer)
