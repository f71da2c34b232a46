"""The worker's own settings, from GPUREFIT_* variables."""

from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from models.document import InputError

_PREFIX = "GPUREFIT_"


class Address(NamedTuple):
    host: str
    port: int


def _address(text: str | None) -> Address | None:
    if text is None:
        return None
    host, _, port = text.strip().rpartition(":")
    if not (host and port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise ValueError(f"{text[:70]!r} is not a host and port such as 127.0.0.1:8080")
    return Address(host.strip("[]"), int(port))


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True)

    http_address: Annotated[Address | None, NoDecode, BeforeValidator(_address)] = None
    """Where health and metrics are served. Without it, nothing listens."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    log_format: Annotated[Literal["json", "text"], BeforeValidator(str.lower)] = "json"


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise InputError(f"{_PREFIX}{str(problem['loc'][0]).upper()}: {message}") from None
