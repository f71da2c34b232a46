"""A QEMU guest with no network, built from Debian packages that are unpacked and never installed."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpurefit" / "vm"
SEARCH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def output(*command: str | Path, **options) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, f"{command[0]} failed: {done.stdout}{done.stderr}"
    return done.stdout


def unpacked() -> Path:
    """QEMU with the libraries this machine lacks, a kernel and busybox. Needs current apt lists."""
    if CACHE.exists():
        return CACHE
    plan = output("apt-get", "install", "--simulate", "--no-install-recommends", "qemu-system-x86")
    kernel = re.search(
        r"Depends: (linux-image-\S+)", output("apt-cache", "depends", "linux-image-cloud-amd64")
    )
    packages = {"qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios", "busybox-static"}
    packages |= {kernel.group(1), *re.findall(r"^Inst (\S+)", plan, re.M)}
    CACHE.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE.parent) as folder:
        output("apt-get", "download", *sorted(packages), cwd=folder)
        for package in Path(folder).glob("*.deb"):
            output("dpkg-deb", "--extract", package, Path(folder, "tree"))
        Path(folder, "tree").rename(CACHE)
    return CACHE


class Guest:
    """One disk that outlives any number of boots."""

    def __init__(self, folder: Path) -> None:
        self.tools = unpacked()
        self.folder = folder
        self.busybox = next(
            path for name in ("bin", "usr/bin") if (path := self.tools / name / "busybox").exists()
        )
        self.disk = folder / "disk.img"
        output(shutil.which("mke2fs", path=SEARCH), "-q", "-t", "ext4", self.disk, "64M")

    def boot(self, files: dict[str, str]) -> str:
        """Boots with `files` as executables, /init among them. Returns the console once the guest stops."""
        root = Path(tempfile.mkdtemp(dir=self.folder))
        for name in ("bin", "sbin", "dev", "proc", "disk"):
            (root / name).mkdir()
        shutil.copy(self.busybox, root / "bin/busybox")
        for name, text in files.items():
            (root / name).write_text(text)
            (root / name).chmod(0o755)
        initramfs = self.folder / "initramfs"
        listing = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*"))) + "\n"
        archive = [self.busybox, "cpio", "-o", "-H", "newc"]
        initramfs.write_bytes(
            subprocess.run(archive, input=listing.encode(), cwd=root, capture_output=True, check=True).stdout
        )
        libraries = [self.tools / prefix / "x86_64-linux-gnu" for prefix in ("usr/lib", "lib")]
        return output(
            self.tools / "usr/bin/qemu-system-x86_64",
            *("-L", self.tools / "usr/share/qemu", "-L", self.tools / "usr/share/seabios"),
            *("-accel", "tcg", "-m", "256", "-nodefaults", "-nic", "none", "-no-reboot"),
            *("-display", "none", "-serial", "stdio"),
            *("-kernel", next(self.tools.glob("boot/vmlinuz-*")), "-initrd", initramfs),
            *("-append", "console=ttyS0 quiet panic=-1"),
            *(
                "-drive",
                f"file={self.disk},format=raw,if=none,id=disk",
                "-device",
                "nvme,drive=disk,serial=1",
            ),
            env={
                "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
                "QEMU_MODULE_DIR": str(libraries[0] / "qemu"),
            },
            stdin=subprocess.DEVNULL,
            timeout=180,
        )
