import pytest

from scheduler.fleet.versions import is_version
from tests.host.driver_hosts import INSTALL, REFRESH, V570, V580, changes, on_both
from tests.host.kernel_hosts import NAMES, NEW, OLD, files, kernel_host, kernel_packages, put_kernel, reboot

SCRIPT = "install-kernel.sh"
FLAG, PIN = "etc/dkms/no-autoinstall", "etc/default/grub.d/zz-gpurefit-kernel.cfg"
INITRAMFS = {"apt": "update-initramfs -u -k", "dnf": "dracut --force --kver"}
DEBIAN = ("linux-image-{}", "linux-headers-{}")
UNSIGNED = ("linux-image-{}-unsigned", "linux-headers-{}")


@pytest.fixture(params=["apt", "dnf"])
def host(request, tmp_path):
    return kernel_host(tmp_path, request.param)


@pytest.fixture
def old(host):
    return OLD[host.manager]


@pytest.fixture
def new(host):
    return NEW[host.manager]


def succeeds(host, version, script=SCRIPT, **env):
    run = host.run(script, version, **env)
    assert run.status == 0, run.stderr
    return run


def test_a_new_kernel_gets_the_old_ones_packages_and_modules_and_boots_next(host, old, new):
    run = succeeds(host, new)
    rows = {row for kernel in (old, new) for row, _, _ in kernel_packages(host.manager, kernel).values()}
    assert set(host.state["kernel_packages"]) == rows
    assert (host.state["boots"], host.state["built"][new]) == (new, ["lustre", "nvidia"])
    assert run.in_order(INSTALL[host.manager], f"dkms autoinstall {new}", f"{INITRAMFS[host.manager]} {new}")
    assert (host.root / "run/gpurefit/next-kernel").read_text() == f"{new}\n"
    assert not any((host.root / file).is_symlink() or (host.root / file).exists() for file in (FLAG, PIN))
    assert changes(succeeds(host, new)) == []


@pytest.mark.parametrize(
    ("manager", "names", "running", "version", "release"),
    [
        ("apt", None, "6.8.0-60-generic", "6.8.0-62", "6.8.0-62-generic"),
        ("apt", None, "6.8.0-60-generic-64k", "6.8.0-62", "6.8.0-62-generic-64k"),
        ("apt", None, "6.8.0-60-generic", "6.8.0-1029-nvidia", "6.8.0-1029-nvidia"),
        ("apt", DEBIAN, "6.1.0-39-cloud-amd64", "6.1.0-40", "6.1.0-40-cloud-amd64"),
        ("apt", UNSIGNED, "6.1.0-39-amd64", "6.1.0-40", "6.1.0-40-amd64"),
        ("apt", DEBIAN, "6.12.43+deb13-amd64", "6.12.48", "6.12.48+deb13-amd64"),
        ("apt", DEBIAN, "6.12.43+deb13-amd64", "6.12.74+deb13+1", "6.12.74+deb13+1-amd64"),
        ("apt", DEBIAN, "6.12.43+deb13.1-amd64", "6.12.48", "6.12.48+deb13.1-amd64"),
        ("dnf", None, "5.14.0-427.el9.x86_64", "5.14.0-503.el9", "5.14.0-503.el9.x86_64"),
        (
            "dnf",
            ("kernel-64k-core", "kernel-64k-devel"),
            "5.14.0-427.el9.aarch64+64k",
            "5.14.0-503.el9",
            "5.14.0-503.el9.aarch64+64k",
        ),
    ],
)
def test_the_scheduler_accepts_the_release_that_a_version_leads_to(
    tmp_path, manager, names, running, version, release
):
    host = kernel_host(tmp_path, manager, running, release, names)
    succeeds(host, version)
    assert host.state["boots"] == release
    assert is_version("kernel", release, version) and not is_version("kernel", running, version)


@pytest.mark.parametrize(
    ("running", "offered", "version"),
    [
        ("6.8.0-60-generic", "6.8.0-101-generic", "6.8.0-10"),
        ("6.8.0-60-generic", "6.8.0-101-generic", "6.8.0"),
        ("6.8.0-60-generic-64k", "6.8.0-62-generic-64k", "6.8.0-62-generic"),
        (OLD["dnf"], NEW["dnf"], "5.14.0-503"),
    ],
)
def test_neither_takes_a_version_for_one_that_only_begins_with_it(tmp_path, running, offered, version):
    host = kernel_host(tmp_path, "dnf" if "el9" in running else "apt", running, offered)
    run = host.run(SCRIPT, version)
    assert (run.status, changes(run)) == (1, [])
    assert run.cause.startswith(f"the host's repositories offer no kernel {version}")
    assert not is_version("kernel", offered, version)


def test_a_host_keeps_its_flavour_though_another_is_installed(tmp_path):
    host = kernel_host(tmp_path, "apt", "6.1.0-39-cloud-amd64", "6.1.0-41-cloud-amd64", DEBIAN)
    put_kernel(host, "6.1.0-40-amd64", DEBIAN)
    assert host.run(SCRIPT, "6.1.0-40").cause.endswith("offer no kernel 6.1.0-40-cloud-amd64")


@pytest.mark.parametrize("version", ["", "latest", "6.8", "6.8.0-60 x", "6.8.0-60\n1", "6.1.0-40-amd64-dbg"])
def test_a_malformed_version_is_refused(tmp_path, version):
    run = kernel_host(tmp_path, "apt").run(SCRIPT, version)
    assert (run.status, run.matching("apt-get")) == (2, [])


def test_the_download_changes_nothing(host, new):
    before = files(host), dict(host.state)
    run = succeeds(host, new, GPUREFIT_DOWNLOAD_ONLY="1")
    assert (files(host), host.state) == before
    (download,) = run.matching("apt-get --download-only") + run.matching("dnf --downloadonly")
    assert set(download) >= set(host.state["kernel_offers"])


@pytest.mark.parametrize("obstacle", ["no extra modules", "a full /boot", "no GRUB"])
def test_what_would_fail_later_fails_the_download(host, old, new, obstacle):
    if obstacle == "no extra modules":
        (extra,) = (name for name in host.state["kernel_offers"] if "extra" in name)
        del host.state["kernel_offers"][extra]
        cause = f"offer kernel {new} without {extra}"
    elif obstacle == "a full /boot":
        host.write(
            {"apt": f"boot/initrd.img-{old}", "dnf": f"boot/initramfs-{old}.img"}[host.manager], "x" * 2**21
        )
        host.state["free"], cause = {"boot": 4096}, f"has 4 MiB free, and kernel {new} needs 5 MiB"
    else:
        host.without({"apt": "update-grub", "dnf": "grubby"}[host.manager])
        cause = "needs a step of your own"
    run = host.run(SCRIPT, new, GPUREFIT_DOWNLOAD_ONLY="1")
    assert (run.status, changes(run)) == (1, []) and run.cause.endswith(cause), run.stderr


@on_both
def test_a_host_without_dkms_needs_no_headers(tmp_path, manager):
    host = kernel_host(tmp_path, manager, names=NAMES[manager][:-1])
    host.without("dkms")
    succeeds(host, NEW[manager], GPUREFIT_DOWNLOAD_ONLY="1")
    succeeds(host, NEW[manager])
    assert host.state["boots"] == NEW[manager]


@pytest.mark.parametrize(("module", "follows"), [("nvidia", None), ("lustre", "1")])
def test_a_module_that_does_not_build_fails_the_step(host, new, module, follows):
    host.state["unbuildable"] = [f"{module} {new}"]
    run = host.run(SCRIPT, new, GPUREFIT_DRIVER_FOLLOWS=follows)
    assert run.cause.startswith(f"DKMS did not build {module} for kernel {new}: Error! Bad return status")
    assert (run.status, list(host.root.glob("run/gpurefit/*"))) == (1, [])


def test_the_driver_that_follows_is_built_for_the_new_kernel_though_the_old_driver_is_not(host, new):
    host.state["unbuildable"] = [f"nvidia {new}"]
    succeeds(host, new, GPUREFIT_DRIVER_FOLLOWS="1")
    assert host.state["built"][new] == ["lustre"]
    run = succeeds(host, V580, "install-nvidia.sh")
    assert run.matching(f"modinfo -k {new}") == run.matching("modinfo")
    assert run.matching(f"{INITRAMFS[host.manager]} {new}")


@pytest.mark.parametrize("rebooted", [False, True])
def test_the_way_back_needs_no_repository(host, old, new, rebooted):
    succeeds(host, new)
    if rebooted:
        reboot(host)
    host.state["kernel_offers"] = {}
    run = succeeds(host, old)
    assert (host.state["boots"], changes(run), run.matching(REFRESH[host.manager])) == (old, [], [])
    assert (host.root / "run/gpurefit/next-kernel").read_text() == f"{old}\n"
    assert (host.root / PIN).exists() == (host.manager == "apt")
    succeeds(host, new)
    assert (host.state["boots"], (host.root / PIN).exists()) == (new, False)


def test_on_the_way_back_the_drivers_package_does_not_build_for_the_newer_kernel(tmp_path):
    host = kernel_host(tmp_path, "apt")
    succeeds(host, NEW["apt"])
    succeeds(host, V580, "install-nvidia.sh")
    reboot(host)
    succeeds(host, OLD["apt"], GPUREFIT_DRIVER_FOLLOWS="1")
    run = succeeds(host, V570, "install-nvidia.sh")
    assert host.state["builds_on_install"] is False
    assert run.in_order("apt-get install", f"dkms add nvidia/{V570}", f"dkms autoinstall {OLD['apt']}")
    assert not (tmp_path / FLAG).is_symlink()


def test_a_failed_install_lets_dkms_build_again_and_can_be_undone_with_a_full_boot(host, old, new):
    host.on(INSTALL[host.manager], "E: No space left on device", status=100)
    host.on(INITRAMFS[host.manager], "No space left on device", status=1)
    assert host.run(SCRIPT, new).cause == f"cannot install kernel {new}: E: No space left on device"
    assert not (host.root / FLAG).is_symlink()
    succeeds(host, old)


def test_a_killed_install_silences_dkms_only_until_the_next_boot_and_is_finished_later(host, new):
    host.on(INSTALL[host.manager], "Could not get lock", status=100)
    host.run(SCRIPT, new, killed_when=(host.root / FLAG).exists)
    assert (host.root / FLAG).exists()
    reboot(host)
    assert not (host.root / FLAG).exists()
    host.state["rules"] = []
    succeeds(host, new)
    assert (host.state["built"][new], (host.root / FLAG).is_symlink()) == (["lustre", "nvidia"], False)


def test_a_kernel_that_was_left_half_installed_is_completed(host, new):
    put_kernel(host, new, [name for name in NAMES[host.manager] if "extra" not in name])
    if host.manager == "apt":
        host.state["kernel_packages"][f"linux-image-{new} 1.0"] = "unpacked"
    else:
        (host.root / f"boot/vmlinuz-{new}").unlink()
    succeeds(host, new)
    assert list(host.state["kernel_packages"].values()) == ["installed"] * 8
    assert host.state["boots"] == new


def test_a_sites_own_flag_stays(host, new):
    flag = host.write(FLAG, "ours")
    host.run(SCRIPT, new)
    assert flag.read_text() == "ours"


def test_a_boot_loader_that_keeps_another_kernel_fails_the_step(host, new):
    host.write("etc/default/grub.d/zzz-site.cfg", "GRUB_DEFAULT='saved'\n")
    host.on("grubby --set-default")
    run = host.run(SCRIPT, new)
    assert run.status == 1 and ("overrides" in run.cause or "grubby would boot" in run.cause), run.stderr
