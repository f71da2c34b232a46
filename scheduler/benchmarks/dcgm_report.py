"""The shape of what `dcgmi diag -j` prints, in DCGM 3.x and 4.x."""

from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field


def _listed(value: Any) -> Any:
    """DCGM 3.x has one string where 4.x has a list, and leaves null in a list's unused places."""
    return [each for each in value if each is not None] if isinstance(value, list) else [value]


def _as_finding(value: Any) -> Any:
    return {"warning": value} if isinstance(value, str) else value


class Finding(BaseModel, defer_build=True, frozen=True):
    # The deployment checks of 3.x use the plural.
    text: str = Field(default="", validation_alias=AliasChoices("warning", "warnings"))
    error_id: int | None = None
    error_severity: int | None = None


class Result(BaseModel, defer_build=True):
    status: str = "Not Run"
    entity_group: str = "GPU"
    entity: int | str | None = Field(
        default=None, validation_alias=AliasChoices("entity_id", "gpu_id", "gpu_ids")
    )
    info: Annotated[list[str], BeforeValidator(_listed)] = []
    warnings: Annotated[list[Annotated[Finding, BeforeValidator(_as_finding)]], BeforeValidator(_listed)] = []


class Check(BaseModel, defer_build=True):
    """One of DCGM's tests."""

    name: str
    # In 3.x, a GPU on which the test did not run is null.
    results: list[Annotated[Result, BeforeValidator(lambda value: value or {})]] = []
    test_summary: Result | None = None


class Category(BaseModel, defer_build=True):
    category: str = ""
    tests: list[Check] = []


class Diagnosis(BaseModel, defer_build=True):
    test_categories: list[Category] = []
    runtime_error: str | None = None


class Report(BaseModel, defer_build=True):
    diagnosis: Diagnosis | None = Field(
        default=None, validation_alias=AliasChoices("DCGM Diagnostic", "DCGM GPU Diagnostic")
    )
    iterations: list["Report | None"] = []
    overall: str | None = Field(default=None, validation_alias="Overall Result")
