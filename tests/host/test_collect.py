"""A collection leaves the host whole, through pods' logs, and leaves nothing behind."""

import io
import os
import random
import tarfile
from base64 import b64decode
from hashlib import sha256

import pytest

from activities.host.collection import unpacked
from tests.host.test_identities import QUERY, ROW

NAME, ROOMY, PARCELS = "0123abcd", str(2**26), "var/lib/gpurefit/evidence"


def collector(host, body):
    host.write("bin/vendor-report", f"#!/bin/sh\n{body}\n").chmod(0o755)


def fetched(host, *command, seconds="60"):
    """The files, the first report, and the size of each pod's log."""
    runs = [host.run("collect.sh", NAME, ROOMY, seconds, *command)]
    report, parcel = dict(line.split("=") for line in runs[0].result.splitlines()), b""
    while True:
        assert runs[-1].status == 0, runs[-1].stderr
        parcel += b64decode(runs[-1].log.replace("data=", ""))
        if len(parcel) >= int(report["size"]):
            break
        runs.append(host.run("send.sh", NAME, str(len(runs))))
    assert sha256(parcel).hexdigest() == report["sha256"] and not list((host.root / PARCELS).iterdir())
    return unpacked(parcel), report, [len(run.log) for run in runs]


def test_megabytes_of_binary_output_arrive_in_parts_that_fit_a_kubelets_log(host):
    content = random.Random(0).randbytes(9_000_000)
    (host.root / "report").write_bytes(content)
    collector(host, f'cp {host.root}/report report.log.gz; printf "%s|" "$@"; echo warning >&2')
    files, report, logs = fetched(host, "vendor-report", "two words", "$(reboot)")
    assert files == {"report.log.gz": content, "console.txt": b"two words|$(reboot)|warning\n"}
    assert (report["status"], len(logs), max(logs) < 6 * 2**20) == ("0", 3, True)


@pytest.mark.parametrize(("ending", "status"), [("exit 3", "3"), ("exec tail -f partial", "124")])
def test_what_a_collector_wrote_before_it_failed_or_hung_is_kept(host, ending, status):
    collector(host, f"echo begun >partial; {ending}")
    files, report, _ = fetched(host, "vendor-report", seconds="1")
    assert (files["partial"], report["status"]) == (b"begun\n", status)


def test_without_a_command_it_gathers_the_logs_and_the_hosts_own_facts(host):
    host.write("sys/module/nvidia/version", "580.65.06\n")
    host.write("sys/class/dmi/id/product_serial", "CHASSIS1\n")
    host.on("dmesg", "[1.0] this boot")
    host.on("journalctl -1", "the boot before")
    host.on(f"nvidia-smi {QUERY}", ROW)
    host.on("nvidia-smi -q", "GPU is lost", status=15)
    files = {name: content.decode().strip() for name, content in fetched(host)[0].items()}
    system = files.pop("system.txt")
    assert "product_serial: CHASSIS1" in system and "nvidia: 580.65.06" in system
    assert files == {
        "kernel.log": "[1.0] this boot",
        "kernel-previous-boot.log": "the boot before",
        "gpus.txt": f"gpu={ROW}",
        "nvidia-smi.txt": "GPU is lost",
    }


def test_a_collector_that_the_host_lacks_is_looked_for_in_the_drivers_container(host):
    (host.root / "bin/chroot").symlink_to(host.root / "stand-in")
    host.on("chroot", status=1, times=1)
    assert (
        host.run("collect.sh", NAME, ROOMY, "60", "vendor-report").cause
        == "vendor-report is not installed on the host"
    )
    host.on("chroot --safe-mode", "from the container")
    assert fetched(host, "vendor-report", "--safe-mode")[0] == {"console.txt": b"from the container\n"}


def test_too_much_stays_on_the_host_until_a_later_collection_removes_it(host):
    collector(host, "echo report")
    run = host.run("collect.sh", "ff", "100", "60", "vendor-report")
    assert (run.status, run.log) == (1, "") and run.cause.endswith(f"{PARCELS}/ff.tar")
    os.utime(host.root / PARCELS / "ff.tar", (0, 0))
    assert fetched(host, "vendor-report")[0] == {"console.txt": b"report\n"}


@pytest.mark.parametrize(
    ("name", "part", "status"), [("../x", "1", 2), (NAME, "1;", 2), (NAME, "08", 2), (NAME, "1", 1)]
)
def test_a_part_that_is_malformed_or_gone_is_refused(host, name, part, status):
    run = host.run("send.sh", name, part)
    assert (run.status, run.log, run.result) == (status, "", "")


def test_no_name_or_link_from_a_host_leads_out_of_the_archive():
    parcel = io.BytesIO()
    with tarfile.open(fileobj=parcel, mode="w") as archive:
        for name in ("../../up", "/etc/root", "a\\..\\b", "link"):
            member = tarfile.TarInfo(name)
            member.type = tarfile.SYMTYPE if name == "link" else tarfile.REGTYPE
            archive.addfile(member)
    assert list(unpacked(parcel.getvalue())) == ["up", "etc/root", "a/b"]
