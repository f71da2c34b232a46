"""Finds the lab's programs, installing them from conda-forge into a user cache on first use."""

import asyncio
import fcntl
import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from lab.errors import LabError

FOLDER_SETTING = "GPUREFIT_LAB_BIN"
PACKAGES = (
    "etcd=3.4.16",
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "kubernetes-helm=4.2.0",
    "temporalio-cli=1.7.0",
)
SERVERS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
CLIENTS = ("kubectl", "temporal", "helm")

# kubernetes-server depends on it, and it holds a real kubelet, which would run a reboot pod on this machine.
_NEVER_INSTALLED = "kubernetes-node"


def lab_programs() -> dict[str, Path]:
    """The path of every program the lab needs, by name."""
    chosen = os.environ.get(FOLDER_SETTING)
    folder = Path(chosen).absolute() if chosen else _installed("control-plane", PACKAGES)
    programs = {name: folder / name for name in SERVERS + CLIENTS}
    if missing := [name for name, path in programs.items() if not os.access(path, os.X_OK)]:
        advice = f"check {FOLDER_SETTING}" if chosen else f"delete {folder.parent} to install them again"
        raise LabError(f"{folder} lacks {', '.join(missing)}; {advice}")
    return programs


def conda_tool(package_spec: str, program: str) -> Path:
    """The path of `program` from one conda-forge package, such as `("shellcheck=0.11.0", "shellcheck")`."""
    chosen = os.environ.get(FOLDER_SETTING)
    if chosen and os.access(Path(chosen, program), os.X_OK):
        return Path(chosen, program).absolute()
    path = _installed(re.sub(r"[^\w.-]", "_", program), [package_spec]) / program
    if not path.exists():
        raise LabError(f"the conda-forge package {package_spec} has no program named {program}")
    return path


def _installed(label: str, specs: Sequence[str]) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "gpurefit"
    prefix = cache / f"{label}-{hashlib.sha256(' '.join(specs).encode()).hexdigest()[:10]}"
    complete = prefix / ".complete"
    if not complete.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                _install(specs, prefix)
                complete.touch()
    return prefix / "bin"


def _install(specs: Sequence[str], prefix: Path) -> None:
    import rattler

    async def solve_and_install(downloads: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
        )
        wanted = [record for record in records if record.name.normalized != _NEVER_INSTALLED]
        await rattler.install(wanted, prefix, cache_dir=downloads, show_progress=sys.stderr.isatty())

    print(f"Installing {', '.join(specs)} from conda-forge into {prefix} (once)", file=sys.stderr)
    try:
        with tempfile.TemporaryDirectory(dir=prefix.parent, prefix="download-") as downloads:
            asyncio.run(solve_and_install(Path(downloads)))
    except Exception as error:  # rattler's errors share no base class
        reason = " ".join(str(error).split())
        raise LabError(
            f"could not install from conda-forge ({reason}); or name a folder of programs in {FOLDER_SETTING}"
        ) from error
