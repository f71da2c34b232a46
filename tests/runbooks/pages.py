"""Reads the commands out of a page of the manual, and runs them as a person would."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from tests.harness.fixture import LabFixture

ROOT = Path(__file__).parents[2]
RUNBOOKS = ROOT / "docs" / "runbooks"

_PART = re.compile(r"^#+ (?P<heading>.+?)$|^ *```(?P<language>\w*)\n(?P<text>.*?)^ *```$", re.M | re.S)


@dataclass(frozen=True)
class Block:
    heading: str
    language: str
    text: str


def blocks_of(page: Path) -> list[Block]:
    heading, blocks = "", []
    for part in _PART.finditer(page.read_text()):
        if part["heading"]:
            heading = part["heading"]
        else:
            blocks.append(Block(heading, part["language"], part["text"]))
    return blocks


def shell(lab: LabFixture, script: str, folder: Path, variables: dict[str, str], exits: int = 0) -> str:
    """Stops at the first command that fails. Returns the output, with its white space collapsed."""
    __tracebackhide__ = True
    environment = lab.environment() | variables
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=folder,
        env=environment,
        input="",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=150,
    )
    if done.returncode != exits:
        pytest.fail(f"{script}\nexited {done.returncode}, not {exits}:\n{done.stdout}")
    return " ".join(done.stdout.split())


class Runbook:
    """Its `sh` blocks can be run only in the page's order."""

    def __init__(self, page: Path, folder: Path) -> None:
        self.folder, self._blocks = folder, blocks_of(page)
        self._left = [block for block in self._blocks if block.language == "sh"]
        self._variables: dict[str, str] = {}

    def run(self, lab: LabFixture, heading: str, *, exits: int = 0, **variables: str) -> str:
        """Runs the next block. Variables stay set, as in a shell."""
        __tracebackhide__ = True
        block = self._left.pop(0)
        assert block.heading == heading
        self._variables |= variables
        return shell(lab, block.text, self.folder, self._variables, exits)

    def edit_policy(self, heading: str) -> None:
        """Merges the YAML under a heading into `policy.yaml`."""
        (edit,) = [each.text for each in self._blocks if (each.heading, each.language) == (heading, "yaml")]
        file = self.folder / "policy.yaml"
        policy = yaml.safe_load(file.read_text())
        for section, settings in yaml.safe_load(edit).items():
            policy[section] = policy.get(section, {}) | settings
        file.write_text(yaml.safe_dump(policy))

    def close(self) -> None:
        assert not self._left, f"never run: {[block.heading for block in self._left]}"
