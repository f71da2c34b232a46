"""Stores and reads NodeOperations. There may be tens of thousands, so no cache holds them."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import TypeVar

from pydantic import ValidationError

from kube import paths
from kube.api import Api, Json, KubeError
from models.operation import Operation, Outage
from scheduler.record.objects import manifest, supersedes

Part = TypeVar("Part", bound=Outage)


async def store_operation(api: Api, operation: Operation) -> None:
    wanted = manifest(operation)
    if await api.ensure(paths.NODE_OPERATIONS, wanted):
        return
    path = f"{paths.NODE_OPERATIONS}/{wanted['metadata']['name']}"
    stored = await api.get(path)
    known = read_operation(Operation, stored) if stored else None
    if stored and (known is None or supersedes(operation, known)):
        wanted["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"]
        await api.patch(path, wanted)


async def count_operations(api: Api) -> int | None:
    """None if the kind is not installed."""
    first = await api.get(paths.NODE_OPERATIONS, limit="1")
    return (
        None if first is None else len(first["items"]) + int(first["metadata"].get("remainingItemCount", 0))
    )


def read_operation(model: type[Part], raw: Json) -> Part | None:
    with suppress(ValidationError):
        return model.model_validate(raw.get("spec"))
    return None


async def stored_objects(api: Api, selector: str = "") -> AsyncGenerator[Json, None]:
    """Oldest first. The API server prepares the next page while the caller works on this one."""
    pages = api.pages(paths.NODE_OPERATIONS, labelSelector=selector)
    coming = asyncio.ensure_future(anext(pages, None))
    try:
        while page := await coming:
            coming = asyncio.ensure_future(anext(pages, None))
            await asyncio.sleep(0.001)
            for raw in page["items"]:
                yield raw
    finally:
        coming.cancel()


async def read_operations(api: Api, model: type[Part], selector: str) -> tuple[list[Part], list[str]]:
    """Returns them with warnings. The nodes' own history still answers in part where these cannot be read."""
    try:
        found = [read_operation(model, raw) async for raw in stored_objects(api, selector)]
    except KubeError as error:
        if error.status not in (403, 404):
            raise
        why = (
            "not allowed to list nodeoperations" if error.status == 403 else "NodeOperation is not installed"
        )
        return [], [f"{why}, so this lacks the jobs that were hit, and all but each node's latest history"]
    operations = [each for each in found if each]
    damaged = len(found) - len(operations)
    return operations, [f"{damaged} of the NodeOperations cannot be read, and are left out"] * bool(damaged)
