import pytest

from tests.host.harness import Host

VERSION = "580.65.06"
EIGHT = "\n".join([VERSION] * 8)


@pytest.fixture
def nvidia(host):
    host.write("sys/module/nvidia/version", VERSION + "\n")
    return host


def load_amdgpu(host, package="1:6.16.6.30200100-2255209.24.04", loaded="6.16.6", partitions=1):
    host.write("sys/module/amdgpu/initstate", "live\n")
    host.write("sys/module/amdgpu/srcversion", "AB12\n")
    if loaded:
        host.write("sys/module/amdgpu/version", loaded + "\n")
    if package:
        host.state["installed"]["amdgpu-dkms"] = package
        host.state["module"] = {"srcversion": "AB12", "dkms": f"amdgpu/{loaded}-{package.split('-')[1]}"}
    slots = [(0, 0x500), (0, 0x2600), (1, 0x500)]
    nodes = [(0, 0, 0)] + [(304, domain, slot + part) for domain, slot in slots for part in range(partitions)]
    for index, (simds, domain, location) in enumerate(nodes):
        properties = f"simd_count {simds}\nlocation_id {location}\ndomain {domain}\n"
        host.write(f"sys/class/kfd/kfd/topology/nodes/{index}/properties", properties)


def test_no_driver(host):
    run = host.run("probe.sh")
    assert (run.status, run.result, run.calls) == (1, "", [])
    assert run.cause == "no GPU driver is loaded: neither nvidia nor amdgpu"


def test_nvidia_counts_physical_gpus_and_changes_nothing(nvidia):
    load_amdgpu(nvidia)
    nvidia.on("nvidia-smi", EIGHT)
    run = nvidia.run("probe.sh")
    assert (run.status, run.result) == (0, f"version={VERSION}\ngpus=8\n")
    assert run.calls == [
        ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"],
        ["systemctl", "is-enabled", "--quiet", "nvidia-fabricmanager"],
        ["nvidia-smi", "-q"],
        [
            "nvidia-smi",
            "--query-gpu=index,pci.bus_id,uuid,serial,vbios_version,name",
            "--format=csv,noheader",
        ],
    ]


@pytest.mark.parametrize(
    ("output", "status", "cause"),
    [
        (
            "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 570.86",
            18,
            "mismatch",
        ),
        (f"{VERSION}\nUnable to determine the device handle for GPU1", 0, "device handle for GPU1"),
        ("570.86.15", 0, "nvidia-smi reports: 570.86.15"),
        ("", 124, "failed with status 124"),
        ("", 0, "lists no GPU"),
    ],
)
def test_nvidia_smi_must_agree(nvidia, output, status, cause):
    nvidia.on("nvidia-smi", output, status=status)
    run = nvidia.run("probe.sh")
    assert (run.status, run.result) == (1, "")
    assert cause in run.cause


def test_nvidia_smi_must_exist(nvidia):
    nvidia.without("nvidia-smi")
    run = nvidia.run("probe.sh")
    assert (run.status, run.cause) == (1, f"nvidia {VERSION} is loaded but nvidia-smi is not installed")


@pytest.mark.parametrize("state", ["failed", "inactive", "activating"])
def test_an_enabled_fabric_manager_must_be_active(nvidia, state):
    nvidia.on("nvidia-smi", EIGHT)
    nvidia.on("systemctl is-enabled")
    nvidia.on("systemctl is-active", state, status=3, takes=60)
    run = nvidia.run("probe.sh")
    assert (run.status, run.result, run.cause) == (1, "", f"nvidia-fabricmanager is enabled but {state}")


def test_a_starting_fabric_manager_is_awaited(nvidia):
    nvidia.on("nvidia-smi", EIGHT)
    nvidia.on("systemctl is-enabled")
    nvidia.on("systemctl is-active", "activating", status=3, times=2)
    run = nvidia.run("probe.sh")
    assert (run.status, len(run.matching("systemctl is-active"))) == (0, 3)


@pytest.mark.parametrize(
    ("manager", "package", "loaded", "release"),
    [
        ("apt", "1:6.16.6.30200100-2255209.24.04", "6.16.6", "30.20.1"),
        ("apt", "1:6.8.5.60200-2009582.24.04", "6.8.5", "6.2"),
        ("apt", "1:6.10.5.60302-2109964.22.04", "6.10.5", "6.3.2"),
        ("apt", "1:6.14.14.30100101-2212064.22.04", "6.14.14", "30.10.1.1"),
        ("apt", "1:6.19.14.31400000-2400000.24.04", "6.19.14.31400000", "31.40"),
        ("dnf", "6.16.6.30200000-2238411.el9", "6.16.6", "30.20"),
    ],
)
def test_amdgpu_reports_module_then_release(tmp_path, manager, package, loaded, release):
    host = Host(tmp_path, manager)
    load_amdgpu(host, package, loaded)
    run = host.run("probe.sh")
    assert (run.status, run.result) == (0, f"version={loaded}\nversion={release}\ngpus=3\n")


@pytest.mark.parametrize(
    ("loaded", "module"),
    [
        ("6.14.14", {}),
        ("6.16.6", {"srcversion": "CD34"}),
        ("6.16.6", {"dkms": "amdgpu/6.16.6-2238411.24.04"}),
    ],
    ids=["older module", "same version, other source", "other build"],
)
def test_a_release_that_is_installed_but_not_loaded_is_not_reported(host, loaded, module):
    load_amdgpu(host, loaded=loaded)
    host.state["module"] |= module
    assert host.run("probe.sh").result == f"version={loaded}\ngpus=3\n"


def test_the_kernels_own_amdgpu(host):
    load_amdgpu(host, package=None, loaded=None)
    assert host.run("probe.sh").result == "version=in-tree\ngpus=3\n"


def test_partitions_do_not_change_the_count(host):
    load_amdgpu(host, partitions=8)
    assert host.run("probe.sh").result.endswith("gpus=3\n")


def test_amdgpu_without_gpus(host):
    load_amdgpu(host, partitions=0)
    run = host.run("probe.sh")
    assert (run.status, run.result, run.cause) == (1, "", "amdgpu is loaded but KFD lists no GPU")


def test_amdgpu_without_kfd(host):
    host.write("sys/module/amdgpu/initstate", "live\n")
    run = host.run("probe.sh")
    assert (run.status, run.cause) == (1, "amdgpu is loaded but its KFD topology is unreadable")
