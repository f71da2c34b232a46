"""Stand-in hosts with a kernel installed, whose repositories offer a newer one."""

from tests.host.driver_hosts import nvidia_host
from tests.host.harness import Host

OLD = {"apt": "6.8.0-60-generic", "dnf": "5.14.0-427.13.1.el9_4.x86_64"}
NEW = {"apt": "6.8.0-101-generic", "dnf": "5.14.0-503.14.1.el9_5.x86_64"}
NAMES = {
    "apt": ("linux-image-{}", "linux-modules-{}", "linux-modules-extra-{}", "linux-headers-{}"),
    "dnf": ("kernel-core", "kernel-modules", "kernel-modules-extra", "kernel-devel"),
}


def kernel_packages(manager, kernel, names=None):
    """By what asks for each: its row among the installed packages, its kernel and its files."""
    packages = {}
    for name in names or NAMES[manager]:
        files = []
        if "headers" in name or "devel" in name:
            files = [f"lib/modules/{kernel}/build"]
        elif "image" in name or "core" in name:
            files = [f"boot/vmlinuz-{kernel}", f"lib/modules/{kernel}/kernel/module.ko"]
        if manager == "apt":
            packages[name.format(kernel)] = (f"{name.format(kernel)} 1.0", kernel, files)
        else:
            build = kernel.partition("+")[0]
            packages[f"{name}-{build}"] = (f"{name} {build.rpartition('.')[0]}", kernel, files)
            if "devel" in name:
                packages[f"kernel-devel-uname-r = {kernel}"] = packages[f"{name}-{build}"]
    return packages


def put_kernel(host: Host, kernel, names=None) -> None:
    for row, _, files in kernel_packages(host.manager, kernel, names).values():
        host.state["kernel_packages"][row] = "installed"
        for file in files:
            host.write(file)


def kernel_host(root, manager, old=None, new=None, names=None) -> Host:
    old, new, host = old or OLD[manager], new or NEW[manager], nvidia_host(root, manager)
    host.state |= {"kernel": old, "boots": old, "built": {old: ["lustre", "nvidia"]}, "unbuildable": []}
    host.state |= {"kernel_packages": {}, "kernel_offers": kernel_packages(manager, new, names)}
    put_kernel(host, old, names)
    host.write("boot/grub/grub.cfg")
    for folder in ("etc/dkms", "etc/default/grub.d"):
        (root / folder).mkdir(parents=True)
    return host


def reboot(host: Host) -> None:
    host.state["kernel"] = host.state["boots"]
    for file in host.root.glob("run/gpurefit/*"):
        file.unlink()


def files(host: Host) -> dict[str, bytes]:
    found = (file for top in ("boot", "etc", "lib", "run") for file in (host.root / top).rglob("*"))
    return {str(file): file.read_bytes() for file in found if file.is_file()}
