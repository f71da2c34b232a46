"""The QEMU guest. Its only network is a few of this machine's loopback ports."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

from lab.credentials import SERVICE_ADDRESS
from lab.directory import log_tail
from lab.errors import LabError
from tests.harness.outside import free_port
from tests.vm.node import debian
from tests.vm.node.cache import run

DISKS = ("root.qcow2", "boot.qcow2")
BOOT_LOADER = "grub.img"

KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rw rootwait console=ttyS0 quiet "
    # These only spare the emulator work. At a random address, it would translate each program anew.
    "norandmaps nokaslr highres=off mitigations=off no_timer_check tsc=reliable init_on_alloc=0 "
    "hardened_usercopy=off randomize_kstack_offset=off apparmor=0 selinux=0 audit=0 cryptomgr.notests "
    "systemd.setenv=GOGC=400"
)
# QEMU ends at each reboot and starts again, unless told to stay off. All ends when standard input closes.
_POWER = """
exec 3<&0
(read -r _ <&3; kill -KILL 0) &
while "$@" </dev/null && [ ! -e stay-off ]; do :; done
kill -KILL 0
"""


class Machine:
    def __init__(self, folder: Path, disks: Path, ports: dict[int, int], module: str = "") -> None:
        """The guest writes to copies of `disks` in `folder`, and loads `module` unless GRUB boots it.

        `ports` maps ports of SERVICE_ADDRESS, which exists only inside QEMU, to ports on loopback.
        """
        self.folder = folder
        self.has_grub = (disks / BOOT_LOADER).exists()
        self.kubelet_port = free_port()
        self.shell_port = free_port()
        self._process: subprocess.Popen[bytes] | None = None
        network = [
            "user,id=lab,restrict=on,ipv6=off,net=10.96.0.0/24",
            f"hostfwd=tcp:127.0.0.1:{self.shell_port}-10.96.0.15:23",
            f"hostfwd=tcp:127.0.0.1:{self.kubelet_port}-10.96.0.15:{self.kubelet_port}",
            *(
                f"guestfwd=tcp:{SERVICE_ADDRESS}:{inner}-cmd:socat - TCP:127.0.0.1:{outer}"
                for inner, outer in ports.items()
            ),
        ]
        if self.has_grub:
            drive = f"file={disks / BOOT_LOADER},format=raw,if=none,id=loader,snapshot=on"
            boot = ["-drive", drive, "-device", "ide-hd,drive=loader,bootindex=0"]
        else:
            options = f"{KERNEL_OPTIONS} modules_load={module}"
            boot = ["-kernel", str(debian.system() / "vmlinuz"), "-append", options]
        self._command = [
            # One processor leaves a core to the lab, and spares the emulator its locks.
            *("qemu-system-x86_64", "-accel", "tcg", "-smp", "1", "-m", "3072", "-no-reboot"),
            *("-nodefaults", "-display", "none", *boot),
            *("-chardev", "file,id=console,path=console.log,append=on", "-serial", "chardev:console"),
            *("-netdev", ",".join(network), "-device", "virtio-net-pci,netdev=lab,romfile="),
            *("-device", "virtio-rng-pci", "-device", "nvme,serial=1"),
        ]
        for number, disk in enumerate(DISKS):
            self._command += ["-drive", f"file={disk},if=none,id=disk{number},cache=unsafe"]
            self._command += ["-device", f"nvme-ns,drive=disk{number},nsid={number + 1}"]
            run("qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", disks / disk, folder / disk)

    def __enter__(self) -> "Machine":
        self.power_on()
        return self

    def __exit__(self, *_) -> None:
        self.cut_power()

    @property
    def is_on(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def power_on(self) -> None:
        (self.folder / "stay-off").unlink(missing_ok=True)
        with (self.folder / "console.log").open("ab") as log:
            self._process = subprocess.Popen(
                ["sh", "-c", _POWER, "power", *self._command],
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stay_off_after_shutdown(self) -> None:
        (self.folder / "stay-off").touch()

    def shut_down(self) -> None:
        self.stay_off_after_shutdown()
        self.sh("systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot")
        self._process.wait(120)

    def cut_power(self) -> None:
        if self.is_on:
            os.killpg(self._process.pid, signal.SIGKILL)
        if self._process:
            self._process.communicate()
            self._process = None

    def wait_for_boot(self) -> None:
        deadline = time.monotonic() + 300
        while self.is_on and time.monotonic() < deadline:
            try:
                self.sh("true", timeout=1)
                return
            except LabError:
                time.sleep(0.2)
        raise LabError(f"the guest did not boot:\n{log_tail(self.folder / 'console.log')}")

    def sh(self, script: str, timeout: float = 300) -> str:
        """Runs a script as the guest's root, and returns its output and errors."""
        answer = b""
        try:
            with socket.create_connection(("127.0.0.1", self.shell_port), timeout) as shell:
                shell.sendall(f"(set -e\n{script}\n) </dev/null; printf '\\0%s' $?; exit\n".encode())
                while chunk := shell.recv(65536):
                    answer += chunk
        except OSError as error:
            raise LabError(f"the guest does not answer ({error}): {answer[-2000:]!r}") from None
        output, _, code = answer.decode(errors="replace").rpartition("\0")
        if code != "0":
            raise LabError(f"in the guest, `{script[:200]}` exited {code or 'early'}:\n{output[-3000:]}")
        return output.strip()
