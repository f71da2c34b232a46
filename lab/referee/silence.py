"""Promise 9: what only looks writes nothing. A write that the API server refused counts too."""

from collections.abc import Iterator

from lab.referee.evidence import Evidence

_ONLY_LOOKS = {"plan", "explain", "doctor", "ui"}


def lookers_write_nothing(evidence: Evidence) -> Iterator[str]:
    for write in evidence.writes:
        request = f"{write.verb} {write.resource} {write.name}"
        if _ONLY_LOOKS.intersection(write.command.split()):
            yield f"`{write.command}` wrote to the cluster: {request}"
        elif write.command == "worker" and not any(p.enforces for p in evidence.policies_around(write.at)):
            yield f"the worker wrote to the cluster in observe mode: {request}"
