"""Writes to our own ConfigMaps that depend on nothing they hold."""

from kube import paths
from kube.api import Api, KubeError


async def set_key(api: Api, name: str, key: str, value: str) -> None:
    patch = {"data": {key: value}}
    try:
        await api.patch(f"{paths.OUR_CONFIGMAPS}/{name}", patch)
    except KubeError as error:
        if error.status != 404:
            raise
        await api.ensure(paths.OUR_CONFIGMAPS, {"metadata": {"name": name}} | patch)
        # Someone else may have created it first.
        await api.patch(f"{paths.OUR_CONFIGMAPS}/{name}", patch)
