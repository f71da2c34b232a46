"""The kernel step with Debian's own kernels, DKMS, initramfs and GRUB, and a reboot that a host asks for."""

import pytest

from tests.vm.node.kernels import second_kernel
from tests.vm.node.repositories import INITIAL, NEXT_BRANCH

pytestmark = pytest.mark.node(driver=INITIAL, grub=True)


def assert_runs(node, kernel: str, driver: str) -> None:
    assert (node.sh("uname -r"), node.loaded()) == (kernel, driver)
    assert node.sh("cat /proc/cmdline").startswith(f"BOOT_IMAGE=/vmlinuz-{kernel} ")
    assert node.sh("modinfo -F vermagic nvidia").split()[0] == kernel
    assert node.sh(f"lsinitramfs /boot/initrd.img-{kernel} | grep -c {kernel}/updates/dkms/nvidia.ko") == "1"
    assert set(node.bare_versions().values()) == {driver}
    assert node.sh("dpkg --audit; find /etc/dkms -name no-autoinstall") == ""
    assert node.sre.cordoned() == []


def test_a_kernel_and_a_driver_share_one_drain_and_one_reboot_and_go_back_together(node):
    old, new = node.sh("uname -r"), second_kernel()
    # The old driver builds only for the old kernel, as a real one fails on a kernel that is newer than it.
    only_for_old = f'[ "$kernelver" = {old} ] || MAKE[0]=false'
    node.sh(f"echo '{only_for_old}' >/etc/dkms/nvidia-{INITIAL}.conf")
    node.set_policy(steps={"kernel": {"timeout": "20m"}})
    first_pod, cordons = node.start_workload(), node.cordons()
    step = {"name": "kernel", "version": new.removesuffix("-cloud-amd64")}

    with node.visit() as visit:
        node.sre.roll_out(name="both", version=NEXT_BRANCH, steps=[step])

    assert visit["outcome"] == "upgraded", visit
    assert_runs(node, new, NEXT_BRANCH)
    assert (node.cordons() - cordons, node.events("reboot", "boot")) == (1, ["reboot", "boot"])
    assert node.running_pod() != first_pod

    node.sre.result("both")
    # The way back must not need the old kernel from a repository, and none here offers it.
    with node.visit() as visit:
        node.sre("rollout", "rollback", "both")

    assert visit["outcome"] == "upgraded", visit
    assert_runs(node, old, INITIAL)
    assert (node.cordons() - cordons, node.events("reboot")) == (2, ["reboot"] * 2)


def test_a_rolling_reboot_takes_the_node_only_if_it_asks(node):
    spec, cordons = {"action": "reboot", "onlyIf": {"rebootRequired": True}}, node.cordons()
    node.sre.roll_out(name="unasked", **spec)
    assert node.sre.result("unasked", timeout=300)["phase"] == "completed"
    assert (node.cordons(), node.events("reboot")) == (cordons, [])

    node.sh("touch /var/run/reboot-required")
    node.sre.roll_out(name="asked", **spec)
    assert node.sre.result("asked", timeout=900)["phase"] == "completed"
    assert (node.cordons(), node.events("reboot")) == (cordons + 1, ["reboot"])
    assert node.sh("find /run -maxdepth 1 -name reboot-required") == ""
