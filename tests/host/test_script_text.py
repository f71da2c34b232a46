import re
import subprocess

import pytest

from lab.binaries import conda_tool
from tests.host.harness import HARMLESS, SCRIPTS, confine

ALL = sorted(SCRIPTS.glob("*.sh"))


def test_shellcheck_passes():
    assert len(ALL) == 8
    shellcheck = conda_tool("shellcheck=0.11.0", "shellcheck")
    done = subprocess.run([shellcheck, "--shell=sh", *ALL], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("script", ALL, ids=lambda path: path.name)
def test_the_kubelet_passes_the_text_on_unchanged(script):
    # In a container's command, $$ becomes $ and $(NAME) becomes that variable.
    assert not re.search(r"\$\$|\$\([A-Z_]+\)", script.read_text())


@pytest.mark.parametrize(
    ("first", "second", "part"),
    [
        ("enter.sh", "reboot.sh", r"^refuse\(\).*?\"expired\"\n}"),
        ("install-nvidia.sh", "install-amdgpu.sh", r"^# --- Common.*^# --- End"),
    ],
)
def test_repeated_parts_are_equal(first, second, part):
    one, other = (re.search(part, (SCRIPTS / name).read_text(), re.S | re.M) for name in (first, second))
    assert one.group() == other.group()


@pytest.mark.parametrize(
    "line", ["/sbin/tool", 'x="/usr/bin/tool"', "${x:-/opt/tool}", ": >/dev/sda", "PATH=x", "command -p tool"]
)
def test_the_harness_refuses_a_script_that_could_leave_it(line, tmp_path):
    with pytest.raises(ValueError, match="could reach this machine"):
        confine(line, tmp_path)


def test_only_harmless_tools_are_real(host):
    real = {link.name for link in (host.root / "bin").iterdir() if link.resolve().name != "stand-in"}
    assert real == set(HARMLESS)
