"""Shell completion, in a real bash."""

import os
import subprocess
import sys
from pathlib import Path

from tests.harness.sre import run_cli

_TAB = """
source <(gpurefit completion bash)
complete_with=$(complete -p gpurefit | sed -E 's/.*-F ([^ ]+).*/\\1/')
tab() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); $complete_with gpurefit; echo "${COMPREPLY[*]}"; }
tab gpurefit doc
tab gpurefit upgrade pro
tab gpurefit doctor --skip tem
"""


def test_bash_completes_commands_and_choices():
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-c", _TAB], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["doctor", "promote", "temporal temporal-auth"], done.stderr


def test_other_shells_get_their_own_script():
    assert "compdef" in run_cli("completion", "zsh").stdout
    assert "complete --command gpurefit" in run_cli("completion", "fish").stdout
    assert run_cli("completion", "csh").returncode == 2
