"""Student's t distribution, which the standard library lacks."""

import math
from functools import lru_cache


@lru_cache(maxsize=1024)
def critical_t(chance: float, freedom: int) -> float:
    """The value that t exceeds with this chance, which is at most a half."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        if (1 - _within(angle, freedom)) / 2 > chance:
            low = angle
        else:
            high = angle
    return math.sqrt(freedom) * math.tan(low)


def _within(angle: float, freedom: int) -> float:
    """The chance that |t| is below sqrt(freedom) * tan(angle). For whole degrees it is a finite sum."""
    odd = freedom % 2
    cosine = math.cos(angle)
    term, total = cosine**odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if odd else total
