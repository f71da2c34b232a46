"""Tells from its words whether a node condition that we do not know means trouble."""

import re
from functools import lru_cache

from models.cluster.base import Condition

_TROUBLE_WORDS = (
    r"error|errs?$|(?<!de)fault|fail|unhealthy|problem|issue|lost|missing|down(?!load)|degraded|throttl|flap"
    r"|invalid|corrupt|inactive|unavailable|deadlock|hung|broken|critical|xid"
)
_TROUBLE = re.compile(f"(?i){_TROUBLE_WORDS}")
_DENIED = re.compile(r"No(?:t(?!Healthy|Ready))?[A-Z]")
_NEGATED = re.compile(r"Not?[A-Z]")
_WELL = "Ready|Healthy|Available|O[kK]|Up|Passed"
# Said of anything but a GPU, these may only describe how the node is set up.
_WORKS = "Loaded|Installed|Initialized|Configured|Running|Active|Operational|Present|Detected|Found"
_OF_A_GPU = re.compile(r"(?i)gpu|nvidia|nvlink|rocm|dcgm")
_LAST_WORD = re.compile(rf"(?P<subject>.*?)(?:(?P<well>{_WELL})|{_WORKS})")
# As in NoGPUErrors, GPUNotLost and GPUErrorFree, but not NoGPUFoundError.
_TROUBLE_DENIED = re.compile(
    rf"(?:No|Without|Zero)(?=[A-Z])(?:(?!{_WELL}|{_WORKS}).)*(?i:{_TROUBLE_WORDS})"
    rf"|Not(?=[A-Z])(?i:{_TROUBLE_WORDS})|(?i:{_TROUBLE_WORDS})\w*Free$"
)
# The kubelet and the node controller act on these themselves.
_KUBERNETES = {"Ready", "NetworkUnavailable", "MemoryPressure", "DiskPressure", "PIDPressure"}


@lru_cache(maxsize=4096)
def healthy_when_true(kind: str) -> bool:
    """Whether the condition's name says that all is well."""
    if _TROUBLE_DENIED.search(kind):
        return True
    match = _LAST_WORD.fullmatch(kind)
    if match is None or _NEGATED.search(kind):
        return False
    return bool(match["well"] or (_OF_A_GPU.search(kind) and not _TROUBLE.search(match["subject"])))


def looks_unhealthy(condition: Condition) -> bool:
    kind = condition.type
    if kind in _KUBERNETES:
        return False
    if healthy_when_true(kind):
        return condition.status == "False"
    # As in GPUNotReady and NoGPUFound.
    lacks = _NEGATED.search(kind) and _LAST_WORD.fullmatch(kind)
    if lacks and (lacks["well"] or _OF_A_GPU.search(kind)):
        return condition.status == "True"
    words = (word for word in (kind, condition.reason) if not _DENIED.search(word))
    return condition.status == "True" and any(map(_TROUBLE.search, words))
