import os

import pytest

from tests.host.harness import BOOT_ID_FILE, NOW, OTHER_BOOT_ID

INGEST = "io.containerd.content.v1.content/ingest/5f2c/data"
SNAPSHOTS = "KEY PARENT KIND\nextract-81273-xQ_z sha256:aa  sha256:bb  Active"
ACTIONS = {"nsenter", "sync", "systemctl", "reboot"}


def actions(run):
    return [" ".join(call) for call in run.calls if call[0] in ACTIONS]


@pytest.mark.parametrize("command", [("enter.sh", "true"), ("reboot.sh",)], ids=["enter", "reboot"])
@pytest.mark.parametrize(
    ("env", "status", "cause"),
    [
        ({"GPUREFIT_BOOT_ID": OTHER_BOOT_ID}, 75, "boot ID changed"),
        ({"GPUREFIT_EXPIRES": str(NOW - 1)}, 76, "expired"),
        ({"GPUREFIT_BOOT_ID": OTHER_BOOT_ID, "GPUREFIT_EXPIRES": "1"}, 75, "boot ID changed"),
        *(
            ({"GPUREFIT_BOOT_ID": bad}, 2, "GPUREFIT_BOOT_ID is missing or malformed")
            for bad in (None, "", "*")
        ),
        *(
            ({"GPUREFIT_EXPIRES": bad}, 2, "GPUREFIT_EXPIRES is missing or malformed")
            for bad in (None, "", "soon", "-1", f"{NOW + 60}.5", "9" * 30)
        ),
    ],
)
def test_guards_refuse(host, command, env, status, cause):
    run = host.run(*command, **env)
    assert (run.status, run.cause, actions(run)) == (status, cause, [])


def test_enter_hands_over_its_arguments_the_host_path_and_descriptor_3(host):
    command = ["/bin/sh", "-c", "two\nlines $HOME", "name", "", "a b"]
    run = host.run("enter.sh", *command)
    assert run.status == 0
    assert run.calls[-1] == ["nsenter", "-t", "1", "-m", "-u", "-i", "-n", "-p", "--", *command]
    assert run.result == f"PATH={host.root}/host-bin"


def test_enter_exits_as_the_command_does(host):
    host.on("nsenter", status=7)
    assert host.run("enter.sh", "true").status == 7


def test_enter_without_a_command_opens_no_shell(host):
    run = host.run("enter.sh")
    assert (run.status, run.cause, actions(run)) == (2, "no host command given", [])


def test_enter_says_when_the_image_is_unfit(host):
    host.without("nsenter")
    run = host.run("enter.sh", "true")
    assert (run.status, run.cause) == (1, "the image has no nsenter")


def test_reboot_follows_sync(host):
    run = host.run("reboot.sh")
    assert (run.status, actions(run), run.matching("sleep")) == (0, ["sync", "systemctl reboot"], [])


def test_reboot_without_systemd(host):
    host.without("systemctl")
    run = host.run("reboot.sh")
    assert (run.status, actions(run)) == (0, ["sync", "reboot"])


def test_a_refused_reboot_is_reported(host):
    host.on("systemctl", status=1)
    host.on("reboot", status=1)
    run = host.run("reboot.sh")
    assert actions(run) == ["sync", "systemctl reboot", "reboot"]
    assert (run.status, run.cause) == (1, "the host refused to reboot")


@pytest.mark.parametrize(
    ("sync", "status", "cause"),
    [
        ({"status": 1}, 1, "sync failed; not rebooting"),
        ({"takes": 3601}, 76, "expired"),
        ({"writes": {BOOT_ID_FILE: OTHER_BOOT_ID + "\n"}}, 75, "boot ID changed"),
    ],
)
def test_no_reboot_after_a_failed_or_late_sync(host, sync, status, cause):
    host.on("sync", **sync)
    run = host.run("reboot.sh")
    assert (run.status, run.cause, actions(run)) == (status, cause, ["sync"])


@pytest.mark.parametrize(
    "download",
    [
        f"var/lib/containerd/{INGEST}",
        f"var/lib/rancher/rke2/agent/containerd/{INGEST}",
        "var/tmp/container_images_storage1887/1",
        "var/tmp/storage4411/1",
    ],
)
def test_a_download_delays_the_reboot_up_to_the_limit(host, download):
    host.write(download)
    run = host.run("reboot.sh", GPUREFIT_PULL_WAIT="4")
    assert (run.status, host.state["now"]) == (0, NOW + 4)
    assert run.in_order("sleep", "sleep", "sync", "systemctl reboot")
    assert "still in progress after 4s" in run.stderr


def test_a_moved_containerd_root_is_watched(host):
    host.write("etc/containerd/config.toml", f"version = 3\nroot = '{host.root}/nvme'\n")
    host.write(f"nvme/{INGEST}")
    assert host.run("reboot.sh", GPUREFIT_PULL_WAIT="2").in_order("sleep", "sync")


def test_an_abandoned_download_delays_nothing(host):
    file = host.write(f"var/lib/containerd/{INGEST}")
    os.utime(file, (0, file.stat().st_mtime - 600))
    run = host.run("reboot.sh")
    assert (run.status, run.matching("sleep")) == (0, [])


@pytest.mark.parametrize(("command", "output"), [("ctr", SNAPSHOTS), ("pgrep", "4711")])
def test_an_unpack_delays_the_reboot_until_it_ends(host, command, output):
    host.write("run/containerd/containerd.sock")
    host.on(command, output, times=2)
    host.on("ctr", "KEY PARENT KIND\n9f1e  sha256:bb  Active")
    run = host.run("reboot.sh")
    assert (run.status, len(run.matching("sleep"))) == (0, 2)
    assert run.in_order("sleep", "sleep", "sync", "systemctl reboot")


def test_expiry_ends_the_wait(host):
    host.write(f"var/lib/containerd/{INGEST}")
    run = host.run("reboot.sh", GPUREFIT_EXPIRES=str(NOW + 3))
    assert (run.status, run.cause, actions(run)) == (76, "expired", [])


@pytest.mark.parametrize("wait", ["5m", "-1", "08"])
def test_a_malformed_wait_is_refused(host, wait):
    run = host.run("reboot.sh", GPUREFIT_PULL_WAIT=wait)
    assert (run.status, actions(run)) == (2, [])
    assert "GPUREFIT_PULL_WAIT" in run.cause
