"""JSON Schemas of the documents that people write."""

import inspect
import re
from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from models.values import format_duration
from worker.registry import WORKFLOWS

Schema = dict[str, Any]


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def encode_default(self, default: Any) -> Any:
        return format_duration(default) if isinstance(default, timedelta) else super().encode_default(default)

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Schema:
        # A section's keys each show their own default.
        if isinstance(default := schema.get("default"), BaseModel) and not default.model_fields_set:
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def function_after_schema(self, schema: core_schema.AfterValidatorFunctionSchema) -> Schema:
        """Names, labels and versions are checked by functions, for the sake of their messages."""
        result, check = super().function_after_schema(schema), schema["function"]["function"]
        if inspect.isfunction(check) and (pattern := inspect.getclosurevars(check).nonlocals.get("pattern")):
            return result | {"pattern": f"^({pattern})$"}
        return result

    def dict_schema(self, schema: core_schema.DictSchema) -> Schema:
        """Pydantic's `patternProperties` would let a key that does not match through."""
        result = super().dict_schema(schema)
        for pattern, values in result.pop("patternProperties", {}).items():
            result |= {"propertyNames": {"pattern": pattern}, "additionalProperties": values}
        return result


def schema_of(model: type[BaseModel]) -> Schema:
    return {"$schema": _Generator.schema_dialect} | model.model_json_schema(schema_generator=_Generator)


def workflow_inputs() -> dict[str, type[BaseModel]]:
    """By workflow type. Workflows take raw input, so only their call of `read_input` names the model."""
    inputs = {}
    for workflow in WORKFLOWS:
        call = re.search(r"read_input\(\s*(\w+),", inspect.getsource(workflow))
        if not call:
            raise LookupError(f"{workflow.__name__} does not call read_input, so its input is unknown")
        inputs[workflow.__name__] = getattr(inspect.getmodule(workflow), call[1])
    return inputs
