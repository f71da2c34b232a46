"""Reads our Secrets when they are needed. They are never cached, and their values never logged."""

from base64 import b64decode
from urllib.parse import quote

from kube import paths
from kube.api import Api
from models import keys


async def read_secret(api: Api, name: str) -> dict[str, str]:
    """Empty if there is no such Secret."""
    secret = await api.get(f"{paths.collection('', 'v1', 'secrets', keys.NAMESPACE)}/{quote(name, safe='')}")
    data = (secret or {}).get("data") or {}
    # A value made from a file usually ends in a newline.
    return {key: b64decode(value).decode(errors="replace").rstrip("\r\n") for key, value in data.items()}
