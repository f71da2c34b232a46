"""The part of an object's JSON that its model reads, as a type by which msgspec skips the rest."""

from collections import defaultdict
from typing import Any, TypedDict, get_args, get_origin

from models.cluster.base import Slim, path_of

_Leaves = list[tuple[list[str], Any]]


def shape_of(model: type[Slim], *also: str) -> Any:
    return _tree(_leaves(model, *also))


def reply_shape_of(model: type[Slim]) -> Any:
    """Fits one object, a page of them, and a watch's event, which may hold an error instead."""
    page = [(["items"], list[shape_of(model)]), (["metadata", "continue"], Any)]  # type: ignore[misc]
    event = [(["type"], Any), (["object"], shape_of(model, "code", "message", "details"))]
    return _tree([*_leaves(model), *page, *event])


def _leaves(model: type[Slim], *also: str) -> _Leaves:
    leaves: _Leaves = [([key], Any) for key in also]
    validators = model.__pydantic_decorators__.field_validators.values()
    # Such a validator may look at anything in the field.
    opaque = {name for each in validators if each.info.mode != "after" for name in each.info.fields}
    for name, field in model.model_fields.items():
        path = list(map(str, path_of(field.validation_alias).path))
        leaves += [(path, Any if name in opaque else _inner(field.annotation))]
        if path != [name]:
            leaves += [([name], Any)]
    return leaves


def _inner(annotation: Any) -> Any:
    if get_origin(annotation) is tuple:
        part = get_args(annotation)[0]
        if isinstance(part, type) and issubclass(part, Slim):
            return list[shape_of(part)]  # type: ignore[misc]
    return Any


def _tree(leaves: _Leaves) -> Any:
    if any(not path for path, _ in leaves):
        return leaves[0][1] if len(leaves) == 1 else Any
    branches: defaultdict[str, _Leaves] = defaultdict(list)
    for (key, *rest), leaf in leaves:
        branches[key].append((rest, leaf))
    fields = {key: _tree(branch) for key, branch in branches.items()}
    return TypedDict("Shape", fields, total=False)  # type: ignore[operator]
