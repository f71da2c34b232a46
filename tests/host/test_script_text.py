import re
import shutil
import subprocess
from pathlib import Path

import pytest

from lab.binaries import conda_tool
from tests.host.harness import HARMLESS, as_sent, confine

BASH = shutil.which("bash")
SCRIPTS = Path(__file__).parents[2] / "activities/host/scripts"
ALL = sorted(SCRIPTS.glob("*.sh"))


def test_shellcheck_passes():
    assert len(ALL) == 12
    shellcheck = conda_tool("shellcheck=0.11.0", "shellcheck")
    command = [shellcheck, "--shell=sh", "--external-sources", "--check-sourced", *ALL]
    done = subprocess.run(command, cwd=SCRIPTS, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("script", ALL, ids=lambda path: path.name)
def test_the_kubelet_passes_the_text_on_unchanged(script):
    # In a container's command, $$ becomes $ and $(NAME) becomes that variable.
    assert not re.search(r"\$\$|\$\([A-Z_]+\)", as_sent(script.name))


def parsed(text: str) -> str:
    """The commands that bash finds in a text. They become the body of a function that nothing calls."""
    subprocess.run([BASH, "-n"], input=text, text=True, check=True)
    program = f"never_called() {{\n{text}}}\ndeclare -f never_called"
    return subprocess.check_output([BASH, "-r"], input=program, text=True, env={"PATH": "/nowhere"})


@pytest.mark.parametrize("script", ALL, ids=lambda path: path.name)
def test_what_is_sent_has_the_commands_of_the_source_and_no_comment(script):
    source = re.sub(
        r"^\. (\S+)\n", lambda line: (SCRIPTS / line[1]).read_text(), script.read_text(), flags=re.M
    )
    assert parsed(as_sent(script.name)) == parsed(source)
    assert not re.search(r"^ *(#|\n)", as_sent(script.name), re.M)


@pytest.mark.parametrize("text", ["cat <<END\na\n{}END\n", "echo 'a\n{}b'\n", "echo a \\\n{}echo b\n"])
@pytest.mark.parametrize("line", ["\n", "# text\n"])
def test_the_comparison_notices_a_lost_line_that_mattered(text, line):
    assert parsed(text.format(line)) != parsed(text.format(""))


@pytest.mark.parametrize(
    "line", ["/sbin/tool", 'x="/usr/bin/tool"', "${x:-/opt/tool}", ": >/dev/sda", "PATH=x", "command -p tool"]
)
def test_the_harness_refuses_a_script_that_could_leave_it(line, tmp_path):
    with pytest.raises(ValueError, match="could reach this machine"):
        confine(line, tmp_path)


def test_only_harmless_tools_are_real(host):
    real = {link.name for link in (host.root / "bin").iterdir() if link.resolve().name != "stand-in"}
    assert real == set(HARMLESS)
