"""Takes a lab down when the process that started it ends, even by `kill -9`.

The warden reads a pipe that only the starter holds open, so the kernel tells it of the starter's death.
"""

import contextlib
import subprocess
import sys
from pathlib import Path

from lab.directory import LabDirectory
from lab.processes import Processes, isolated_environment, python_module


class Warden:
    def __init__(self, directory: LabDirectory) -> None:
        self._process = subprocess.Popen(
            python_module("lab.warden", str(directory.root)),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=isolated_environment(),
            start_new_session=True,
        )

    def dismiss(self) -> None:
        """Ends the watch and leaves the lab as it is."""
        self._process.kill()
        with contextlib.suppress(ValueError):
            self._process.communicate()


if __name__ == "__main__":
    sys.stdin.buffer.read()
    Processes(LabDirectory(Path(sys.argv[1]))).stop_all()
