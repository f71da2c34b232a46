"""`--snapshot` on a file that is large, too large, or more than memory holds."""

import asyncio
import io
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from cli.run import snapshot_file
from models.document import InputError
from models.listing import CHUNK_BYTES
from tests.builders import node
from tests.harness.sre import run_cli

FLEET = json.dumps({"apiVersion": "v1", "items": [node("a")], "kind": "List"}, indent=4).encode()


class Terminal(io.StringIO):
    def isatty(self):
        return True


def read(file):
    return asyncio.run(snapshot_file.read_snapshot(file))


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    file = tmp_path / "sparse.json"
    file.touch()
    os.truncate(file, snapshot_file.MAX_BYTES + 1)
    done = run_cli("node", "list", "--snapshot", file)
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: {file}: larger than the limit of 8 GiB; ")


@pytest.mark.parametrize("excess", [0, 1])
def test_a_pipe_is_counted_as_it_is_read(excess, monkeypatch):
    monkeypatch.setattr(snapshot_file, "MAX_BYTES", len(FLEET) - excess)
    reading, writing = os.pipe()
    os.write(writing, FLEET)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        if excess:
            with pytest.raises(InputError, match=r"^-: larger than the limit"):
                read(Path("-"))
        else:
            assert list(read(Path("-"))[0].nodes) == ["a"]


@pytest.mark.parametrize(
    ("stream", "padding", "shown"), [(Terminal, 9, True), (Terminal, 0, False), (io.StringIO, 9, False)]
)
def test_only_a_terminal_is_shown_progress_and_only_for_a_large_file(
    stream, padding, shown, tmp_path, monkeypatch
):
    (tmp_path / "fleet").write_bytes(FLEET + b" " * padding * 2**20)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", errors := stream())
    assert list(read(tmp_path / "fleet")[0].nodes) == ["a"]
    assert "Reading the snapshot" in errors.getvalue() if shown else errors.getvalue() == ""


def test_running_out_of_memory_is_one_line(monkeypatch):
    monkeypatch.setattr(snapshot_file, "read_chunks", lambda _: bytearray(2**60))
    done = run_cli("node", "list", "--snapshot", "-", input=FLEET)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: out of memory; ") and done.stderr.count("\n") == 1


def test_one_ctrl_c_ends_the_reading(monkeypatch):
    class Interrupted(io.BytesIO):
        def read(self, size):
            sizes.append(size)
            signal.raise_signal(signal.SIGINT)
            return super().read(size)

    sizes, stream = [], Interrupted(FLEET + b" " * 2**20)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    # A shell starts a background job with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            read(Path("-"))
    finally:
        signal.signal(signal.SIGINT, before)
    assert sizes == [CHUNK_BYTES]
