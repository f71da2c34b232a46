"""Kubernetes quantities, such as `500m` and `64Gi`."""

import re
from functools import lru_cache

_QUANTITY = re.compile(r"\+?([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})([eE][-+]?[0-9]{1,2}|[a-zA-Z]{0,2})")
_SCALES = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0}
_SCALES |= {suffix: 1000.0**power for power, suffix in enumerate("kMGTPE", 1)}
_SCALES |= {f"{suffix}i": 1024.0**power for power, suffix in enumerate("KMGTPE", 1)}


@lru_cache(maxsize=4096)
def quantity(text: str) -> float | None:
    """A Kubernetes quantity that is finite and not negative."""
    match = _QUANTITY.fullmatch(text)
    if not match:
        return None
    if match[2] in _SCALES:
        return float(match[1]) * _SCALES[match[2]]
    return float(text) if match[2][-1].isdigit() else None
