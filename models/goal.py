"""What a rollout wants of each node."""

from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Literal

DRIVER, KERNEL = "driver", "kernel"
Action = Literal["upgrade", "reboot", "drain", "test"]


class Goal(str):
    """Versions to reach, or an action. Claims and histories store it as text.

    The text is `kernel=6.8.0-60,driver=580.65.06`, or `reboot`, `drain`, `test` or `release`. For a
    driver alone it is the bare version, as in release 0.1.0.
    """

    __slots__ = ()

    @classmethod
    def of(cls, versions: Mapping[str, str]) -> "Goal":
        if versions.keys() == {DRIVER}:
            return cls(versions[DRIVER])
        return cls(",".join(f"{name}={version}" for name, version in versions.items()))

    @property
    def versions(self) -> Mapping[str, str]:
        """By step, with `DRIVER` for the driver. An action has none."""
        return _versions(self)

    @property
    def driver(self) -> str | None:
        return self.versions.get(DRIVER)

    @property
    def steps(self) -> dict[str, str]:
        return {name: version for name, version in self.versions.items() if name != DRIVER}

    def overlaps(self, other: str) -> bool:
        """Whether both set the version of one thing."""
        return not self.versions.keys().isdisjoint(_versions(other))

    @property
    def words(self) -> str:
        """As in "to kernel 6.8.0-60, driver 580.65.06", or "to reboot"."""
        return ", ".join(f"{name} {version}" for name, version in self.versions.items()) or str(self)

    def heading(self, name: str, *, back: bool = False) -> str:
        if self.versions:
            return f"upgrade {name}, {'back from' if back else 'to'} {self.words}"
        return f"{'the release of ' if back and self == DRAIN else ''}{self} {name}"


REBOOT, DRAIN, TEST = Goal("reboot"), Goal("drain"), Goal("test")
RELEASE = Goal("release")
"""The way back from a drain."""


@lru_cache(maxsize=512)
def _versions(text: str) -> Mapping[str, str]:
    parts = (
        ()
        if text in ("", REBOOT, DRAIN, TEST, RELEASE)
        else (part.rpartition("=") for part in text.split(","))
    )
    return MappingProxyType({name or DRIVER: version for name, _, version in parts})
