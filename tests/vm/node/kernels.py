"""Debian's own packages of GRUB and of a second kernel, and disks that boot through that GRUB."""

import base64
import re
import tarfile
import tempfile
from pathlib import Path

from lab.errors import LabError
from tests.vm.node import debian
from tests.vm.node.cache import cached, run
from tests.vm.node.disks import disks
from tests.vm.node.machine import BOOT_LOADER, KERNEL_OPTIONS, Machine
from tests.vm.node.mirror import Mirror
from tests.vm.node.repositories import index_entry, repositories, write_index

_GRUB = ("grub2-common", "grub-pc-bin")
# As of the first kernel, only the modules that the guest needs are unpacked.
_MODULES = ("virtio*", "rng-core", "*failover", "overlay", "veth", "*_tables", "iptable_nat", "xt_MASQUERADE")
_MODULES += ("nf_nat", "nf_conntrack", "nf_defrag_*", "*crc32c*", "autofs4")
_KEPT = "\n".join(f"path-include=/lib/modules/*/{name}.ko" for name in _MODULES)
_INSTALL = f"""
echo 'deb [trusted=yes] http://lab.invalid/debian ./' >/etc/apt/sources.list.d/debian.list
cat >/etc/dpkg/dpkg.cfg.d/few-modules <<END
path-exclude=/lib/modules/*/kernel/*.ko
{_KEPT}
END
apt-get update -q
apt-get install -qy --no-install-recommends {" ".join(_GRUB)} amdgpu-dkms- --allow-change-held-packages
apt-get clean
cat >/etc/default/grub <<END
GRUB_TIMEOUT=0
GRUB_TERMINAL=console
GRUB_CMDLINE_LINUX='{KERNEL_OPTIONS} modules_load=nvidia'
END
mkdir -p /boot/grub && cp -R /usr/lib/grub/i386-pc /boot/grub
update-initramfs -c -k "$(uname -r)"
update-grub
"""
# The guest's disks have no partition table, so GRUB's first two stages get a small disk of their own.
_FIRST_STAGES = """
printf '%s\\n' 'search.file /grub/grub.cfg root' 'set prefix=($root)/grub' >/run/early.cfg
grub-mkimage -O i386-pc -p /grub -c /run/early.cfg -o /run/core.img biosdisk ext2 search_fs_file
cat /boot/grub/i386-pc/boot.img /run/core.img | base64
"""


def from_debian() -> Path:
    """An apt repository. Its kernel is the newest, other than the guest's, whose headers Debian has."""
    system = debian.system()

    def build(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch, tarfile.open(system / "root.tar") as root:
            status, sources = Path(scratch, "status"), Path(scratch, "sources.list")
            status.write_bytes(root.extractfile("./var/lib/dpkg/status").read())
            sources.write_bytes(root.extractfile("./etc/apt/sources.list").read())
            for partial in ("lists/partial", "archives/partial"):
                Path(scratch, partial).mkdir(parents=True)
            # This machine's apt sees the guest's packages and sources in place of its own.
            places = {"State": scratch, "Cache": scratch, "State::status": status, "Etc::SourceList": sources}
            apt = [f"-oDir::{key}={path}" for key, path in (places | {"Etc::SourceParts": "-"}).items()]
            run("apt-get", *apt, "update")
            names = run("apt-cache", *apt, "pkgnames", "linux-headers-")
            others = [
                found
                for found in re.finditer(r"^linux-headers-(6\.1\.0-(\d+)-cloud-amd64)$", names, re.M)
                if f"Package: {found[0]}\n" not in status.read_text()
            ]
            if not others:
                raise LabError("Debian offers no second 6.1 cloud kernel with headers")
            release = max(others, key=lambda found: int(found[2]))[1]
            wanted = [*_GRUB, f"linux-image-{release}", f"linux-headers-{release}"]
            run("apt-get", *apt, "install", "-y", "--download-only", "--no-install-recommends", *wanted)
            for archive in Path(scratch).glob("archives/*.deb"):
                archive.rename(folder / archive.name.replace("%3a", "."))
        entries = [index_entry(run("dpkg-deb", "--field", each), each) for each in folder.glob("*.deb")]
        write_index(folder, "Debian", entries)

    return cached("debian", [system.name, _GRUB], build)


def second_kernel() -> str:
    """Its release, as `uname -r` prints it."""
    (image,) = from_debian().glob("linux-image-*.deb")
    return image.name.removeprefix("linux-image-").partition("_")[0]


def disks_with_grub() -> Path:
    base, packages = disks(), from_debian()

    def build(folder: Path) -> None:
        with Mirror(repositories()) as mirror, Machine(folder, base, {80: mirror.server_port}) as machine:
            mirror.debian = packages
            machine.wait_for_boot()
            machine.sh(_INSTALL, timeout=900)
            (folder / BOOT_LOADER).write_bytes(
                base64.b64decode(machine.sh(_FIRST_STAGES)).ljust(2**20, b"\0")
            )
            machine.shut_down()

    return cached("grub", [base.name, packages.name, _INSTALL, _FIRST_STAGES], build)
