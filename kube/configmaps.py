"""Writes to our own ConfigMaps that depend on nothing they hold."""

from collections.abc import Mapping

from kube import paths
from kube.api import Api, KubeError


async def set_key(api: Api, name: str, key: str, value: str) -> None:
    await set_keys(api, name, {key: value})


async def set_keys(
    api: Api, name: str, data: Mapping[str, str | None], annotations: Mapping[str, str] | None = None
) -> None:
    """None removes a key."""
    patch = {"data": data} | ({"metadata": {"annotations": annotations}} if annotations else {})
    try:
        await api.patch(f"{paths.OUR_CONFIGMAPS}/{name}", patch)
    except KubeError as error:
        if error.status != 404:
            raise
        kept = {key: value for key, value in data.items() if value is not None}
        await api.ensure(paths.OUR_CONFIGMAPS, {"metadata": {"name": name}, "data": kept})
        # Someone else may have created it first.
        await api.patch(f"{paths.OUR_CONFIGMAPS}/{name}", patch)
