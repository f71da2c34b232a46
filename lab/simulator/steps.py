"""What a host has of a policy's steps. The kernel and the firmware change with a boot, any other at once."""

from lab import names
from lab.api import Object
from lab.objects import annotations

_FLAVOUR = "-generic"


def version_key(step: str) -> str:
    return f"lab/{step}-version"


class Steps:
    def __init__(self, node: Object) -> None:
        self._in_effect = dict(names.INITIAL_STEPS)
        self._shown: dict[str, str] = {}
        self._written: dict[str, str] = {}
        self._on_disk: dict[str, str] = {}
        self.follow(node)

    def follow(self, node: Object) -> None:
        """Editing an annotation stands for a change that was made by hand."""
        for key, version in annotations(node).items():
            step = key.removeprefix("lab/").removesuffix("-version")
            if key == version_key(step) != names.LOADED_VERSION and version != self._shown.get(step):
                self._in_effect[step] = self._shown[step] = version

    def version(self, step: str) -> str:
        return self._in_effect.get(step, "")

    @property
    def kernel_release(self) -> str:
        return self.version("kernel") + _FLAVOUR

    def annotations(self) -> dict[str, str]:
        return {version_key(step): version for step, version in self._in_effect.items()}

    def write(self, step: str, version: str) -> None:
        waits = step in names.INITIAL_STEPS
        (self._written if waits else self._in_effect)[step] = version.removesuffix(_FLAVOUR)

    def sync(self) -> None:
        self._on_disk |= self._written

    def boot(self) -> None:
        self._in_effect |= self._on_disk
        self._written, self._on_disk = {}, {}
