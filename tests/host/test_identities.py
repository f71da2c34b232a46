"""What the scripts report of each GPU, as the engine reads it."""

import pytest

from models.gpu import Gpu
from scheduler.fleet.identities import reported_gpus
from tests.host.test_probe import VERSION, load_amdgpu

QUERY = "--query-gpu=index,pci.bus_id,uuid,serial,vbios_version,name"
FIRST, SECOND = (f"GPU-{digit * 8}-aaaa-bbbb-cccc-0123456789ab" for digit in "12")
ROW = f"0, 00000000:3B:00.0, {FIRST}, 1650000000001, 96.00.74.00.01, NVIDIA H100 80GB HBM3"
ANSWERING = Gpu(
    index=0,
    pci="0000:3b:00",
    uuid=FIRST,
    serial="1650000000001",
    firmware="96.00.74.00.01",
    model="NVIDIA H100 80GB HBM3",
)


@pytest.fixture
def nvidia(host):
    (host.root / "bin/chroot").symlink_to(host.root / "stand-in")
    host.write("sys/module/nvidia/version", VERSION + "\n")
    return host


@pytest.mark.parametrize(
    ("script", "tool"), [("probe.sh", "nvidia-smi"), ("probe-nvidia-container.sh", "chroot")]
)
@pytest.mark.parametrize(("output", "status", "gpus"), [(ROW, 0, [ANSWERING]), ("Field is not valid", 2, [])])
def test_a_probe_carries_the_identities_and_passes_without_them(nvidia, script, tool, output, status, gpus):
    nvidia.on(f"{tool} {QUERY}", output, status=status)
    nvidia.on(tool, VERSION)
    run = nvidia.run(script)
    assert (run.status, reported_gpus(run.result)) == (0, gpus)
    assert run.result.startswith(f"version={VERSION}\ngpus=1\n")


def test_the_version_stays_in_a_termination_message_however_many_gpus_there_are(nvidia):
    nvidia.on(f"nvidia-smi {QUERY}", "\n".join([ROW + "x" * 500] * 64))
    nvidia.on("nvidia-smi", VERSION)
    lines = (f"NVRM: GPU at PCI:0000:{bus:02x}:00: {SECOND}{'x' * 500}" for bus in range(64))
    nvidia.on("dmesg", "\n".join(lines))
    assert all(2000 < len(nvidia.run(script).result) <= 4096 for script in ("probe.sh", "identify.sh"))


@pytest.mark.parametrize("tool", ["nvidia-smi", "chroot"])
def test_a_gpu_that_is_off_the_bus_is_known_by_the_kernel_log(nvidia, tool):
    if tool == "chroot":
        nvidia.without("nvidia-smi")
    nvidia.on(
        tool, f"Unable to determine the device handle for GPU1: 0000:9B:00.0: Unknown Error\n{ROW}", status=15
    )
    logged = [
        f"[1.0] NVRM: GPU at PCI:0000:3b:00: {FIRST}",
        f"[Sun Jan  3 16:24:18 2027] NVRM: GPU at PCI:0000:9b:00: {SECOND}",
        "[Sun Jan  3 16:24:18 2027] NVRM: GPU Board Serial Number: 1650000000002",
    ]
    nvidia.on("dmesg", "\n".join(logged))
    lost = Gpu(pci="0000:9b:00", uuid=SECOND, serial="1650000000002", silent=True)
    assert reported_gpus(nvidia.run("identify.sh").result) == [ANSWERING, lost]


@pytest.mark.parametrize("script", ["probe.sh", "identify.sh"])
def test_amd_gpus_are_read_from_sysfs_with_whatever_each_shows(host, script):
    load_amdgpu(host)
    shown = {
        "unique_id": "5d1f0c2b7a9e4433",
        "serial_number": "692412000001",
        "vbios_version": "113-M3000100-102",
    }
    for name, value in (shown | {"product_name": "AMD Instinct MI300X, OAM"}).items():
        host.write(f"sys/bus/pci/drivers/amdgpu/0000:05:00.0/{name}", value + "\n")
    host.write("sys/bus/pci/drivers/amdgpu/0001:26:00.0/serial_number", "N/A\n")
    host.write("sys/bus/pci/drivers/amdgpu/bind")
    run = host.run(script)
    assert [
        (gpu.pci, gpu.uuid, gpu.serial, gpu.firmware, gpu.model) for gpu in reported_gpus(run.result)
    ] == [
        ("0000:05:00", *shown.values(), "AMD Instinct MI300X OAM"),
        ("0001:26:00", "", "", "", ""),
    ]
    assert (run.status, run.matching("amd-smi")) == (0, [])


def test_a_host_with_no_driver_has_nothing_to_say(host):
    run = host.run("identify.sh")
    assert (run.status, run.result) == (0, "")
