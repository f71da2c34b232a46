"""The commands of a host that has several kernels. Each returns True if it has answered the call."""

# ruff: noqa: PTH103, PTH110, PTH120, PTH208
import os
import re
import sys

from stand_in import ARGS, INSTALLED, NAME, ROOT, STATE, operands, read, save, write

# For each kernel, its DKMS modules. `unbuildable` lists "module kernel".
BUILT = STATE["built"]


def create(path):
    os.makedirs(os.path.dirname(f"{ROOT}/{path}"), exist_ok=True)
    write(path, b"")


def silenced():
    return os.path.exists(f"{ROOT}/etc/dkms/no-autoinstall")


def autoinstall(kernel):
    if silenced() or not os.path.exists(f"{ROOT}/lib/modules/{kernel}/build"):
        return True
    modules = {module for each in BUILT.values() for module in each}
    failed = {module for module in modules if f"{module} {kernel}" in STATE["unbuildable"]}
    BUILT[kernel] = sorted(modules - failed)
    save()
    if failed:
        print(f"Error! Bad return status for module build on kernel: {kernel} (x86_64)")
    return not failed


def install():
    """A kernel package's files appear, and then its hook has DKMS build for it."""
    verb, *specs = operands()
    offers = STATE["kernel_offers"]
    if verb not in ("install", "reinstall") or not set(specs) & set(offers):
        return False
    if unknown := set(specs) - set(offers):
        sys.exit(f"E: Unable to locate package {unknown.pop()}")
    if {"--simulate", "--download-only", "--downloadonly"} & set(ARGS):
        return True
    for spec in specs:
        row, kernel, files = offers[spec]
        if NAME == "dnf" and verb == "install" and row in STATE["kernel_packages"]:
            continue
        STATE["kernel_packages"][row] = "installed"
        for file in files:
            create(file)
    save()
    if not autoinstall(kernel) and NAME == "apt-get":
        sys.exit(f"dpkg: error processing package linux-image-{kernel} (--configure):")
    return True


def query():
    if "-L" in ARGS:
        for name in set(ARGS) & {name for name in INSTALLED if "dkms" in name}:
            print(f"/usr/src/nvidia-{INSTALLED[name].partition('-')[0]}/dkms.conf")
        return True
    for row, state in STATE["kernel_packages"].items():
        print(row, state)
    return False


def search():
    """As the real ones do, they fall back on a pattern."""
    for spec, (row, _, _) in STATE["kernel_offers"].items():
        if spec.startswith(ARGS[-1]):
            name, version = row.split()
            print(
                f"{name} | {version} | https://mirror.example noble/main Packages"
                if "madison" in ARGS
                else spec
            )
    return False


def dkms():
    kernel = ARGS[-1]
    if ARGS[0] == "status":
        for module in BUILT.get(kernel, ()):
            print(f"{module}/1.0, {kernel}, x86_64: installed")
    elif ARGS[0] == "autoinstall":
        # It succeeds whatever comes of the builds, as DKMS 2 does.
        autoinstall(kernel)
    return ARGS[0] == "status"


def update_grub():
    default = "0"
    folder = f"{ROOT}/etc/default/grub.d"
    for name in sorted(os.listdir(folder)):
        default = read(f"{folder}/{name}").decode().partition("=")[2].strip("'\n")
    kernels = [name.removeprefix("vmlinuz-") for name in os.listdir(f"{ROOT}/boot") if "vmlinuz" in name]
    kernels.sort(key=lambda kernel: [int(part) for part in re.findall(r"\d+", kernel)], reverse=True)
    entry = "menuentry '{0}' --class os $menuentry_id_option 'gnulinux-{1}-5f3e' {{\n"
    entry += "\tlinux\t/vmlinuz-{2} ro\n}}\n"
    text = f'   set default="{default}"\n' + entry.format("Ubuntu", "simple", kernels[0])
    text += "submenu 'Advanced options for Ubuntu' $menuentry_id_option 'gnulinux-advanced-5f3e' {\n"
    for kernel in kernels:
        for kind in ("advanced", "recovery"):
            text += "\t" + entry.format(f"Ubuntu, with Linux {kernel}", f"{kernel}-{kind}", kernel)
    write("boot/grub/grub.cfg", f"{text}}}\n".encode())
    chosen = re.fullmatch(r"gnulinux-advanced-5f3e>gnulinux-(.*)-advanced-5f3e", default)
    STATE["boots"] = chosen[1] if chosen else kernels[0] if default == "0" else default
    save()
    return True


def grubby():
    if ARGS[0] == "--default-kernel":
        print(f"/boot/vmlinuz-{STATE['boots']}")
    elif os.path.exists(ARGS[1]):
        STATE["boots"] = ARGS[1].rpartition("/vmlinuz-")[2]
        save()
    else:
        sys.exit(f"The param {ARGS[1]} is incorrect")
    return True


def answer():
    if NAME == "apt-cache" or "repoquery" in ARGS:
        return search()
    if NAME == "apt-get" and "--simulate" not in ARGS and any("dkms" in spec for spec in operands()):
        STATE["builds_on_install"] = not silenced()
    commands = {"apt-get": install, "dnf": install, "dpkg-query": query, "rpm": query, "dkms": dkms}
    commands |= {"update-grub": update_grub, "grubby": grubby}
    return NAME in commands and commands[NAME]()
