"""Reads the file that `--snapshot` names, within a limit, and shows a terminal how far it has come."""

import asyncio
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cli.run.command import opened
from models.document import InputError
from models.listing import CHUNK_BYTES, read_chunks
from models.snapshot import Snapshot
from scheduler.common.collector import collector_paused

# Kubernetes supports 150,000 pods, which kubectl writes in about 5 GB.
MAX_BYTES = 8 * 2**30
# Less than this is read before anyone could miss a progress bar.
_QUICK_BYTES = 8 * 2**20


async def read_snapshot(file: Path) -> tuple[Snapshot, list[str]]:
    try:
        with opened(file) as stream:
            size = _size(stream)
            _check_size(size or 0)
            with _progress(size) as show, collector_paused():
                result = read_chunks(_chunks(stream, show))
                # The snapshot lives as long as the command, so no collection need ever walk it.
                gc.freeze()
                return result
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _size(stream: BinaryIO) -> int | None:
    """A pipe has none."""
    if not stream.seekable():
        return None
    start, end = stream.tell(), stream.seek(0, os.SEEK_END)
    stream.seek(start)
    return end - start


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"larger than the limit of {MAX_BYTES // 2**30} GiB; leave out finished pods, or omit --snapshot"
        )


def _chunks(stream: BinaryIO, show: Callable[[int], None]) -> Iterator[bytes]:
    done, task = 0, asyncio.current_task()
    while chunk := stream.read(CHUNK_BYTES):
        # Ctrl-C only cancels the command's task, and nothing here awaits.
        if task and task.cancelling():
            raise asyncio.CancelledError
        done += len(chunk)
        _check_size(done)
        show(done)
        yield chunk


@contextmanager
def _progress(size: int | None) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Reading the snapshot", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    task = bar.add_task("", total=size)

    def show(done: int) -> None:
        bar.update(task, completed=done)
        if done > _QUICK_BYTES:
            bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
