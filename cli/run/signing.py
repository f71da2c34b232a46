"""Finds out who is giving a command, and records the commands that go through no workflow."""

import asyncio
import getpass
from contextlib import suppress
from datetime import UTC, datetime

from kube.api import Api, KubeError
from models import keys
from models.document import validate
from models.signature import Signature
from models.values import plain_line

_REVIEW = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
_PATIENCE_SECONDS = 2


async def sign(api: Api, reason: str) -> Signature:
    """With the name that `kubectl auth whoami` shows, if the server answers soon: `stop` must not wait."""
    signature = validate(Signature, {"reason": plain_line(reason).strip()})
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            review = await api.create(_REVIEW, {"kind": "SelfSubjectReview"})
        name = review["status"]["userInfo"]["username"]
    except (KubeError, KeyError, TimeoutError):
        name = "someone"
        with suppress(KeyError, OSError):
            name = f"local user {getpass.getuser()}"
    return signature.model_copy(update={"by": name[:200]})


def as_last(command: str, signature: Signature) -> dict[str, str]:
    """An annotation for the ConfigMap that the command changes."""
    signed = signature.on(command, datetime.now(UTC))
    return {keys.LAST_COMMAND + command.replace(" ", "-"): signed.model_dump_json(exclude_defaults=True)}
