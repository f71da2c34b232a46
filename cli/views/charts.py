"""Bar charts that need no script. Sizes and positions are percentages."""

import math
from dataclasses import dataclass

_MOST_LABELS = 5


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str
    """The value in words, with its unit."""
    tone: str = "calm"


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    bars: list[Bar]
    columns: bool = False
    """A series in time, of up to about 400 bars, in place of a labelled row for each."""

    @property
    def highest(self) -> Bar:
        return max(self.bars, key=_drawn)

    @property
    def sized(self) -> list[tuple[Bar, float]]:
        """The scale runs from zero to the highest bar."""
        top = max(map(_drawn, self.bars), default=0) or 1
        return [(bar, round(100 * _drawn(bar) / top, 2)) for bar in self.bars]

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """A few evenly spaced columns' labels, each at its column's middle."""
        count = len(self.bars)
        step = math.ceil(count / _MOST_LABELS) or 1
        labelled = range(step // 2, count, step)
        return [(round(100 * (at + 0.5) / count, 2), self.bars[at].label) for at in labelled]


def _drawn(bar: Bar) -> float:
    return bar.value if 0 < bar.value < math.inf else 0
