"""Runs a host script where it cannot reach this machine: its commands are stand-ins, its files a folder."""

import ast
import marshal
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from activities.host import task

BOOT_ID = "0b9c1f4e-52a7-4d38-9c61-7e2f3a8d5b10"
OTHER_BOOT_ID = "f3d2c1b0-9a87-4654-8321-0fedcba98765"
BOOT_ID_FILE = "proc/sys/kernel/random/boot_id"
KERNEL = "6.8.0-60-generic"
NOW = 1_800_000_000

HARMLESS = ("awk", "cat", "cp", "find", "grep", "mkdir", "mv", "rm", "sed", "sort", "tail", "timeout", "tr")
HARMLESS += ("base64", "head", "ln", "readlink", "sha256sum", "tar", "wc")
ANY_HOST = ("ctr", "date", "depmod", "dkms", "modinfo", "modprobe", "nsenter", "nvidia-smi", "pgrep")
ANY_HOST += ("reboot", "sleep", "sync", "systemctl", "uname", "amd-smi", "dmesg", "journalctl")
ANY_HOST += ("df", "logger", "systemd-run")
BY_MANAGER = {
    "apt": ("apt-cache", "apt-get", "apt-mark", "dpkg", "dpkg-query", "update-grub", "update-initramfs"),
    "dnf": ("dnf", "dracut", "grubby", "rpm"),
}

HOST_PATH = "export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\n"
MOVED = re.compile(
    r"(?<![\w/])(?=/(?:proc/|sys/|etc/|var/|run/|boot/|usr/(?![a-z])|lib/modules/|dev/termination-log))"
)
TOP_LEVEL = "bin|boot|dev|etc|home|lib|lib64|media|mnt|nix|opt|proc|root|run|sbin|snap|srv|sys|tmp|usr|var"
ESCAPES = re.compile(rf"(?<![\w@])/(?!dev/null\b)(?:{TOP_LEVEL})\b\S*|\bPATH=|unset PATH|command -p|\.\./")

# As an import, it is compiled only once.
STAND_IN = f"""#!{Path(sys.executable).resolve()} -IS
import sys
sys.path.append({str(Path(__file__).parent)!r})
import stand_in
stand_in.main()
"""


def as_sent(file: str) -> str:
    """A script's text as it stands in a pod's command."""
    _, _, text, _ = task.script(file.removesuffix(".sh"))
    return text


def confine(script: str, root: Path) -> str:
    """The script with its system paths moved under `root`. Raises if any way out remains."""
    text = script.replace(HOST_PATH, "@HOST_PATH@\n")
    text = MOVED.sub("@ROOT@", text)
    if escape := ESCAPES.search(text):
        raise ValueError(f"the script could reach this machine through {escape.group()}")
    if not re.fullmatch(r"[\w/.-]+", str(root)):
        raise ValueError(f"{root} would need quoting")
    return text.replace("@HOST_PATH@", "export PATH=@ROOT@/host-bin").replace("@ROOT@", str(root))


@dataclass
class Run:
    status: int
    stderr: str
    result: str
    calls: list[list[str]]
    log: str

    @property
    def cause(self) -> str:
        return self.stderr.splitlines()[-1]

    def matching(self, pattern: str) -> list[list[str]]:
        """The calls of a command that include some arguments: `"apt-get install"`."""
        name, *words = pattern.split()
        return [call for call in self.calls if call[0] == name and set(words) <= set(call[1:])]

    def in_order(self, *patterns: str) -> bool:
        remaining = iter(self.calls)
        return all(any(call in self.matching(pattern) for call in remaining) for pattern in patterns)


class Host:
    def __init__(self, root: Path, manager: str = "apt") -> None:
        self.root = root
        self.manager = manager
        self.state = {"now": NOW, "kernel": KERNEL, "installed": {}, "module": {}}
        self.state |= {"offers": [], "origins": {}, "held": [], "rules": []}
        program = self.write("stand-in", STAND_IN)
        program.chmod(0o755)
        for folder in ("bin", "host-bin", "dev", "etc"):
            (root / folder).mkdir()
        for name in HARMLESS:
            (root / "bin" / name).symlink_to(shutil.which(name))
        for name in (*ANY_HOST, *BY_MANAGER[manager]):
            (root / "bin" / name).symlink_to(program)
        self.write(BOOT_ID_FILE, BOOT_ID + "\n")

    def write(self, path: str, text: str = "") -> Path:
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def without(self, command: str) -> None:
        (self.root / "bin" / command).unlink()

    def on(self, pattern, output="", *, status=0, times=-1, takes=0, writes=None) -> None:
        """Scripts the calls that match, for `times` calls or for ever. The first rule that fits wins."""
        rule = {"words": pattern.split(), "output": output, "status": status, "times": times}
        self.state["rules"].append(rule | {"takes": takes, "writes": writes or {}})

    def run(self, script: str, *args: str, killed_when=None, **env: str | None) -> Run:
        """With `killed_when`, the script and its children are killed as a pod's are, once that is true."""
        text = confine(as_sent(script), self.root)
        state = self.root / "state"
        state.write_bytes(marshal.dumps(self.state))
        calls, result = self.write("calls"), self.write("dev/termination-log")
        variables = {"GPUREFIT_BOOT_ID": BOOT_ID, "GPUREFIT_EXPIRES": str(NOW + 3600), **env}
        variables |= {"PATH": str(self.root / "bin"), "STAND_IN_ROOT": str(self.root)}
        # Every other script is handed descriptor 3 by enter.sh.
        opening = "" if script == "enter.sh" else f"exec 3>{result}\n"
        process = subprocess.Popen(
            ["/bin/sh", "-c", opening + text, script, *args],
            env={name: value for name, value in variables.items() if value is not None},
            cwd=self.root,
            stdin=subprocess.DEVNULL,
            stdout=(log := (self.root / "log").open("w")),
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        log.close()
        try:
            while killed_when and process.poll() is None and not killed_when():
                time.sleep(0.02)
            if not killed_when:
                process.communicate(timeout=120)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        _, errors = process.communicate()
        self.state = marshal.loads(state.read_bytes())
        journal = [ast.literal_eval(line) for line in calls.read_text().splitlines()]
        return Run(process.returncode, errors, result.read_text(), journal, (self.root / "log").read_text())
