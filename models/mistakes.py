"""Puts what pydantic has against a document into one line, in the document's own keys."""

import difflib
from collections.abc import Iterator, Sequence
from typing import get_args

from pydantic import BaseModel, ValidationError


def explain(model: type[BaseModel], error: ValidationError) -> str:
    # A misspelt key also makes the right one missing; the misspelling is the cause.
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    location = problem["loc"]
    field = ".".join(printable_key(part) for part in location if part != "[key]")
    match problem["type"]:
        case "extra_forbidden":
            known = _keys_at(model, location[:-1])
            nearest = difflib.get_close_matches(str(location[-1]), known, n=1, cutoff=0.5)
            hint = f"did you mean {nearest[0]}?" if nearest else f"known keys are {', '.join(known)}"
            message = f"unknown key; {hint}"
        case "missing":
            message = "required"
        case "model_type" | "dict_type":
            message = "expected keys and values"
        case _:
            message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"{field}: {message}" if field else message


def _keys_at(model: type[BaseModel], path: Sequence[int | str]) -> list[str]:
    for part in path:
        for field in model.model_fields.values():
            if field.alias == part:
                model = next(models_in(field.annotation), model)
                break
    return [field.alias or name for name, field in model.model_fields.items()]


def models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)


def printable_key(key: object) -> str:
    text = str(key)[:70]
    return text if text.isprintable() else repr(text)
