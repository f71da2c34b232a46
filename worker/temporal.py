"""Connects to Temporal, as the SDK's standard variables and config file say."""

import asyncio

from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig

from models.document import InputError

_CONNECT_SECONDS = 10


async def connect_temporal() -> Client:
    try:
        options = ClientConfig.load_client_connect_config()
    except RuntimeError as error:
        raise InputError(f"no Temporal: {error}") from None
    address = options.setdefault("target_host", "localhost:7233")
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            return await Client.connect(**options, data_converter=pydantic_data_converter)
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise InputError(f"no Temporal at {address}; check TEMPORAL_ADDRESS") from error
