"""What a host gathers for `node evidence`, and how it sends that through the logs of pods."""

import io
import random
import tarfile
from base64 import b64encode
from hashlib import sha256

_PART_BYTES = 4 * 2**20
_LINE_BYTES = 3072


def bug_report(node: str, size: int) -> bytes:
    """As compressed data does, it has every byte value and does not shrink."""
    return random.Random(node).randbytes(size)


def packed(files: dict[str, bytes]) -> bytes:
    parcel = io.BytesIO()
    with tarfile.open(fileobj=parcel, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return parcel.getvalue()


def part_of(parcel: bytes, number: int) -> tuple[bytes, str, bool]:
    """The pod's log, its termination message, and whether this part is the last."""
    part = parcel[number * _PART_BYTES :][:_PART_BYTES]
    lines = (b64encode(part[at : at + _LINE_BYTES]) for at in range(0, len(part), _LINE_BYTES))
    report = f"size={len(parcel)}\nsha256={sha256(parcel).hexdigest()}\n"
    return b"".join(b"data=%s\n" % line for line in lines), report, len(parcel) <= (number + 1) * _PART_BYTES
