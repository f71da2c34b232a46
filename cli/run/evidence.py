"""`gpurefit node evidence`. It needs no Temporal."""

import io
import os
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from activities.host.collection import NotCollected, collect
from cli.run.command import command, open_cluster
from cli.views.text import note
from kube.api import KubeError
from kube.cluster import Cluster
from kube.lookups import event_line, events_about
from models.cluster.node import Node
from models.document import InputError
from models.values import roughly
from scheduler.fleet.identities import reported_gpus
from scheduler.reports.evidence import Gathered, archive_of, check_known, collector_for, host_refusal

_LOG, _COLLECTOR = "The kernel log as it is now", "The collector's output"
# `timeout` exits with these.
_CUT_SHORT = (124, 137)


@command
async def evidence(name: str, file: Path | None) -> None:
    began, gathered = datetime.now(UTC), Gathered()
    async with open_cluster("node evidence") as cluster:
        check_known(cluster.snapshot, cluster.policy, name)
        folder = f"{name[:200]}-{began:%Y%m%dT%H%M%SZ}"
        file = file or Path(f"{folder}.tar.gz")
        # The file comes first, so that a bad path is refused before a collector has run for minutes.
        with _new_file(file) as stream:
            await _gather(cluster, name, gathered)
            _pack(stream, folder, archive_of(cluster.snapshot, cluster.policy, name, gathered, began), began)
    for each in gathered.missing:
        note(f"missing: {each}")
    if str(file) != "-":
        note(f"Wrote {file}")


async def _gather(cluster: Cluster, name: str, gathered: Gathered) -> None:
    try:
        gathered.events += map(event_line, await events_about(cluster.api, "Node", name, "default"))
    except KubeError as error:
        gathered.missing.append(f"The node's Events: {error}")
    node = cluster.snapshot.nodes.get(name)
    if refusal := host_refusal(cluster.policy, cluster.ledger.cached, node):
        gathered.missing += [f"{_LOG}: {refusal}", f"{_COLLECTOR}: {refusal}"]
    elif node:
        await _survey(cluster, node, gathered)
        await _run_collector(cluster, node, gathered)


async def _survey(cluster: Cluster, node: Node, gathered: Gathered) -> None:
    try:
        files = (await collect(cluster, node, [], cluster.policy.remediation.evidence_timeout)).files
    except NotCollected as error:
        gathered.missing.append(f"{_LOG}: {error}")
        return
    gathered.gpus = reported_gpus(files.pop("gpus.txt", b"").decode(errors="replace"))
    gathered.files |= {f"host/{path}": content for path, content in files.items() if content}
    if not files.get("kernel.log"):
        gathered.missing.append(f"{_LOG}: neither dmesg nor journalctl gave a line")


async def _run_collector(cluster: Cluster, node: Node, gathered: Gathered) -> None:
    collector = collector_for(cluster.snapshot, cluster.policy, cluster.ledger.cached, node)
    if isinstance(collector, str):
        gathered.missing.append(f"{_COLLECTOR}: {collector}")
        return
    program, limit = collector.command[0], roughly(collector.timeout)
    note(f"Running {program} on {node.name}, for up to {limit}.")
    try:
        files, status = await collect(cluster, node, collector.command, collector.timeout)
    except NotCollected as error:
        gathered.missing.append(f"{_COLLECTOR}: {error}")
        return
    gathered.files |= {f"collector/{path}": content for path, content in files.items()}
    if status:
        ending = f"was stopped after {limit}" if status in _CUT_SHORT else f"exited with status {status}"
        gathered.missing.append(f"Some of the collector's output: {program} {ending}")


@contextmanager
def _new_file(path: Path) -> Iterator[IO[bytes]]:
    if str(path) == "-":
        if sys.stdout.isatty():
            raise InputError("--file: the archive is binary, and standard output is a terminal")
        yield sys.stdout.buffer
        return
    created = done = False
    try:
        # Kernel logs are not for every user of the machine.
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
            created = True
            yield stream
        done = True
    except FileExistsError:
        raise InputError(f"--file: {path} exists already; name another file, or remove it") from None
    except OSError as error:
        raise InputError(f"--file: {path}: {error.strerror}") from None
    finally:
        if created and not done:
            path.unlink(missing_ok=True)


def _pack(stream: IO[bytes], folder: str, files: dict[str, bytes], time: datetime) -> None:
    with tarfile.open(fileobj=stream, mode="w|gz") as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(f"{folder}/{path}")
            member.size, member.mtime = len(content), int(time.timestamp())
            archive.addfile(member, io.BytesIO(content))
