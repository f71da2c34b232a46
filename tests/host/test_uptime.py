import pytest

from tests.host.harness import Host


@pytest.mark.parametrize(
    ("manager", "asks", "said", "status", "required"),
    [
        ("apt", False, "", 0, "no"),
        ("apt", True, "", 0, "yes"),
        ("dnf", False, "Reboot should not be necessary.", 0, "no"),
        ("dnf", False, "  * kernel\n\nReboot is required to fully utilize these updates.", 1, "yes"),
        ("dnf", False, "No such command: needs-restarting.", 1, "no"),
    ],
)
def test_it_reports_the_uptime_and_whether_the_host_asks(tmp_path, manager, asks, said, status, required):
    host = Host(tmp_path, manager)
    host.write("proc/uptime", "86400.25 1234.50\n")
    if asks:
        host.write("var/run/reboot-required")
    host.on("dnf needs-restarting -r", said, status=status)
    run = host.run("uptime.sh")
    assert (run.status, run.result) == (0, f"uptime=86400.25\nrequired={required}\n")


def test_an_unreadable_uptime_is_a_failure(host):
    run = host.run("uptime.sh")
    assert run.status != 0 and run.result == ""
