import pytest

SCRIPT = "probe-nvidia-container.sh"
VERSION = "580.65.06"
QUERY = "chroot --query-gpu=driver_version"


def details(state, status):
    fabric = (
        f"    Fabric\n        State                 : {state}\n        Status                : {status}\n"
    )
    return f"GPU 00000000:18:00.0\n{fabric}    Other\n        State                 : Unrelated"


@pytest.fixture
def node(host):
    (host.root / "bin/chroot").symlink_to(host.root / "stand-in")
    host.write("sys/module/nvidia/version", VERSION + "\n")
    return host


@pytest.mark.parametrize("fabric", [("N/A", "N/A"), ("Completed", "Success")])
def test_it_asks_the_driver_containers_nvidia_smi(node, fabric):
    node.on(QUERY, "\n".join([VERSION] * 8))
    node.on("chroot -q", details(*fabric))
    run = node.run(SCRIPT)
    assert (run.status, run.result) == (0, f"version={VERSION}\ngpus=8\n")
    assert {tuple(call[:3]) for call in run.calls} == {
        ("chroot", f"{node.root}/run/nvidia/driver", "nvidia-smi")
    }


def test_no_module(host):
    assert host.run(SCRIPT).cause == "the nvidia module is not loaded"


@pytest.mark.parametrize(
    ("output", "status", "cause"),
    [
        ("No such file", 127, "failed with status 127"),
        ("", 0, "lists no GPU"),
        (f"{VERSION}\n570.172.08", 0, "nvidia-smi reports: 570.172.08"),
    ],
)
def test_a_container_that_does_not_match_the_module_fails(node, output, status, cause):
    node.on(QUERY, output, status=status)
    run = node.run(SCRIPT)
    assert (run.status, run.result) == (1, "") and cause in run.cause


@pytest.mark.parametrize(
    ("running", "fabric", "cause"),
    [
        (False, ("N/A", "N/A"), "no fabric manager is running"),
        (True, ("In Progress", "N/A"), "fabric: In Progress"),
        (True, ("Completed", "Insufficient Resources"), "fabric: Insufficient Resources"),
        (True, ("Completed", "Success"), None),
    ],
)
def test_nvswitches_need_a_fabric_manager_that_has_registered_every_gpu(node, running, fabric, cause):
    node.write("proc/driver/nvidia-nvswitch/devices/0000:07:00.0/information")
    node.on(QUERY, VERSION)
    node.on("chroot -q", details(*fabric))
    node.on("pgrep nv-fabricmanage", status=0 if running else 1)
    run = node.run(SCRIPT)
    assert run.status == bool(cause)
    assert cause in run.cause if cause else "gpus=1" in run.result
