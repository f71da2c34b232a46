"""Every host command that the scripts may call, acting on one file and nothing else.

The harness links this program under each command's name. A test starts it dozens of times, so it does without
json and pathlib, whose imports would take most of each run.
"""

# ruff: noqa: PTH105, PTH110, PTH118, PTH119, PTH123
import marshal
import os
import sys
import time

ROOT = os.environ["STAND_IN_ROOT"]


def read(path):
    with open(os.path.join(ROOT, path), "rb") as file:
        return file.read()


def write(path, data, mode="wb"):
    with open(os.path.join(ROOT, path), mode) as file:
        file.write(data)


STATE = marshal.loads(read("state"))
NAME, ARGS = os.path.basename(sys.argv[0]), sys.argv[1:]
LINE = " ".join([NAME, *ARGS])
INSTALLED = STATE["installed"]


def save():
    # Only after a change: read-only calls run side by side in pipelines.
    write("state.new", marshal.dumps(STATE))
    os.replace(f"{ROOT}/state.new", f"{ROOT}/state")


def operands():
    """The arguments that are neither options nor their values."""
    return [
        arg
        for before, arg in zip(["", *ARGS], ARGS, strict=False)
        if not arg.startswith("-") and before not in ("-o", "--qf")
    ]


def offers():
    """A repository that is chosen by URL offers its packages only while a source file names it."""
    sources = "".join(
        read(f"{folder}/{name}").decode()
        for folder, _, names in os.walk(f"{ROOT}/etc")
        for name in names
        if name.endswith((".list", ".sources", ".repo"))
    )
    return [(name, version) for name, version, *url in STATE["offers"] if not url or url[0] in sources]


def build():
    for name, version in INSTALLED.items():
        upstream, _, build_number = version.split(":")[-1].partition("-")
        if name == "amdgpu-dkms":
            module = upstream.rpartition(".")[0]
            STATE["module"] = {"version": module, "dkms": f"amdgpu/{module}-{build_number}"}
        elif "nvidia" in name and "dkms" in name:
            STATE["module"] = {"version": upstream, "license": "Dual MIT/GPL" if "open" in name else "NVIDIA"}
    STATE["module"] |= STATE.get("build_result", {})


def change(install, remove):
    for name in [*install, *remove]:
        if name in STATE["held"]:
            sys.exit(f"E: {name} is held")
    for name in remove:
        del INSTALLED[name]
    INSTALLED.update(install)
    if any("dkms" in name for name in install) and STATE.get("builds_on_install", True):
        build()
    save()


def hold(verb, names):
    held = set(STATE["held"])
    STATE["held"] = sorted(held | set(names) if verb in ("hold", "add") else held - set(names))
    save()


def apt_get():
    verb, *specs = operands()
    if verb == "install" and not {"--simulate", "--download-only"} & set(ARGS):
        install = dict(spec.split("=") for spec in specs if "=" in spec)
        if not set(install.items()) <= set(offers()):
            sys.exit("E: Version was not found")
        change(install, [spec[:-1] for spec in specs if spec.endswith("-")])


def origin(name, version, default):
    return STATE["origins"].get(f"{name} {version}", default)


def apt_cache():
    """An origin written as `host=Origin` has a Release file that names one."""
    sources = {offer: origin(*offer, "mirror").partition("=") for offer in offers()}
    if ARGS == ["policy"]:
        print("Package files:\n 100 /var/lib/dpkg/status\n     release a=now")
        for host, _, named in set(sources.values()):
            print(f" 500 https://{host}.example/repo noble/main amd64 Packages")
            print(f"     release v=24.04,{f'o={named},' if named else ''}a=noble,c=main")
            print(f"     origin {host}.example")
    for (name, version), (host, _, _) in sources.items():
        if name in ARGS:
            print(f"{name:>16} | {version} | https://{host}.example/repo noble/main amd64 Packages")


def systemd_run():
    """Runs the unit's script in a session of its own, with the stand-ins still as its whole PATH."""
    import subprocess

    unit = f"{ROOT}/{ARGS[ARGS.index('--unit') + 1]}"
    write(unit, b"", "xb")
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    subprocess.Popen(
        ["/bin/sh", "-c", '/bin/sh "$1"; rm "$0"', unit, ARGS[-1]], start_new_session=True, **quiet
    )


def dnf():
    verb, *specs = operands()
    if verb == "repoquery":
        for name, version in offers():
            if "%{name}" in LINE:
                print(name, version, origin(name, version, "cuda"))
            elif name in specs:
                print(version)
    elif verb == "versionlock":
        hold(specs[0], specs[1:])
    elif verb == "remove":
        change({}, specs)
    elif verb == "install" and "--downloadonly" not in ARGS:
        change({n: v for n, v in offers() if {f"{n}-{v}", f"{n}-{v.partition('-')[0]}"} & set(specs)}, [])


def query_packages():
    if ARGS[-1] == "amdgpu-dkms":
        print(INSTALLED.get("amdgpu-dkms") or sys.exit(1))
        return
    for name, version in INSTALLED.items():
        print(name, version, STATE.get("unsound", {}).get(name, "installed"))


def dkms():
    if ARGS[0] == "autoinstall":
        build()
        save()
    elif "dkms" in STATE["module"]:
        print(f"{STATE['module']['dkms']}, {STATE['kernel']}, x86_64: installed")


def apply_rule():
    """Lets a test script a command: its output, status, and what happens to the host meanwhile."""
    for rule in STATE["rules"]:
        if (
            rule["times"] != 0
            and rule["words"][0] == NAME
            and all(word in ARGS for word in rule["words"][1:])
        ):
            if rule["times"] > 0 or rule["takes"]:
                rule["times"] -= 1
                STATE["now"] += rule["takes"]
                save()
            for path, text in rule["writes"].items():
                write(path, text.encode())
            if rule["output"]:
                print(rule["output"])
            sys.exit(rule["status"])


def main():
    write("calls", f"{[NAME, *ARGS]!a}\n".encode(), "ab")
    apply_rule()
    if "kernel_packages" in STATE:
        import stand_in_kernels

        if stand_in_kernels.answer():
            return
    match NAME:
        case "date":
            print(STATE["now"])
        case "sleep":
            STATE["now"] += int(ARGS[0])
            time.sleep(0.02)
            save()
        case "uname":
            print(STATE["kernel"])
        case "nsenter":
            os.write(3, f"PATH={os.environ['PATH']}".encode())
        case "pgrep":
            sys.exit(1)
        case "systemctl" if ARGS[0] == "is-active" and ARGS[1].startswith("gpurefit-"):
            print("active" if os.path.exists(f"{ROOT}/{ARGS[1]}") else "inactive")
        case "systemctl":
            sys.exit(ARGS[0] == "is-enabled")
        case "dpkg-query" | "rpm":
            query_packages()
        case "apt-cache":
            apt_cache()
        case "df":
            print("Filesystem 1024-blocks Used Available Capacity Mounted on")
            print(
                "/dev/root 99000000 1000000",
                STATE.get("free", {}).get(os.path.basename(ARGS[-1].rstrip("/")), 98000000),
                "2% /",
            )
        case "systemd-run":
            systemd_run()
        case "apt-mark" if ARGS == ["showhold"]:
            print(*STATE["held"], sep="\n")
        case "apt-mark":
            hold(ARGS[0], ARGS[1:])
        case "apt-get":
            apt_get()
        case "dnf":
            dnf()
        case "dkms":
            dkms()
        case "modinfo":
            print(STATE["module"].get(ARGS[ARGS.index("-F") + 1]) or sys.exit(1))
