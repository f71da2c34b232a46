"""How much of a GPU a MIG device is, and how many GPUs a set of them needs."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

_PROFILE = re.compile(r"(?:^|MIG-|nvidia\.com/mig-)(?:([1-7])c\.)?([1-7])g\.([0-9]{0,3})(?:gb)?([.+]me\b)?")
# These GPUs have four slices, and the others seven. The A30's profiles also tell it by their memory.
_FOUR_SLICES = re.compile(r"\bA30\b|RTX")
_OF_AN_A30 = {(1, 6), (2, 12), (4, 24)}
# A GPU of seven slices has eight parts of memory. A single slice with this many gigabytes takes two.
_TWO_PARTS = {20, 22, 24, 35, 36, 45, 47, 67, 70}


class Profile(NamedTuple):
    """Each is a part of one GPU."""

    compute: float
    memory: float
    alone: float
    """On a GPU that holds as many of this profile as fit, and no other."""


@lru_cache(maxsize=1024)
def profile_of(name: str, product: str) -> Profile | None:
    """`name` is a resource, or a label's value, that may hold a profile such as `3g.40gb`."""
    match = _PROFILE.search(name)
    if match is None:
        return None
    slices, gigabytes = int(match[2]), int(match[3] or 0)
    if _FOUR_SLICES.search(product) or (slices, gigabytes) in _OF_AN_A30:
        compute = memory = min(slices / 4, 1)
    else:
        compute = slices / 7
        memory = (
            2 if slices == 1 and _takes_two(gigabytes, product) else (1, 2, 4, 4, 8, 8, 8)[slices - 1]
        ) / 8
    # A GPU has the media engines for only one `+me` device.
    fit = 1 if match[4] else int(round(1 / max(compute, memory), 6))
    share = int(match[1] or slices) / slices
    return Profile(compute * share, memory * share, share / fit)


def _takes_two(gigabytes: int, product: str) -> bool:
    if re.search("GB200|B300", product):
        return gigabytes > 40
    return gigabytes in _TWO_PARTS or (gigabytes == 10 and "40GB" in product)


def gpus_needed(devices: Mapping[Profile, float]) -> float:
    """The fewest GPUs that could hold so many of each."""
    return max(
        sum(profile.compute * count for profile, count in devices.items()),
        sum(profile.memory * count for profile, count in devices.items()),
        *(profile.alone * count for profile, count in devices.items()),
    )
