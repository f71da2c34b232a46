"""What all Kubernetes objects share."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, AliasPath, BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticUndefined

from models.times import Time

_NO_FIELDS: set[str] = set()
_COPIES: dict[str, tuple["Slim", ...]] = {}
_MOST_COPIES = 4096
_WORDS: dict[str, str] = {}
_MOST_WORDS = 16384


def at(path: str, default: Any = None) -> Any:
    """A field that is read from a dotted path of the API's JSON."""
    alias = AliasPath(*path.split("."))
    if isinstance(default, dict):
        return Field(default_factory=dict, validation_alias=alias)
    return Field(default=default, validation_alias=alias)


def path_of(alias: object) -> AliasPath:
    return alias if isinstance(alias, AliasPath) else AliasPath(str(alias))


class Slim(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    def model_post_init(self, _context: object, /) -> None:
        # Pydantic's record of which fields were given would be the larger half of each object.
        object.__setattr__(self, "__pydantic_fields_set__", _NO_FIELDS)


Part = TypeVar("Part", bound=Slim)


def _one_copy(parts: tuple[Slim, ...]) -> tuple[Slim, ...]:
    if not parts:
        return ()
    if len(_COPIES) >= _MOST_COPIES:
        _COPIES.clear()
    return _COPIES.setdefault(repr([vars(part) for part in parts]), parts)


Shared = Annotated[tuple[Part, ...], AfterValidator(_one_copy)]
"""What the pods of one template have in common is kept once."""


def _same_words(mapping: dict[str, str]) -> dict[str, str]:
    # Python 3.12 never frees what `sys.intern` was given, and a worker runs for months.
    if len(_WORDS) >= _MOST_WORDS:
        _WORDS.clear()
    one = _WORDS.setdefault
    return {one(key, key): one(value, value) for key, value in mapping.items()}


Words = Annotated[dict[str, str], AfterValidator(_same_words)]
"""A mapping whose keys and values recur from object to object, and are kept once."""


class Owner(Slim):
    api_version: str = ""
    kind: str
    name: str
    uid: str = ""
    controller: bool = False


class Condition(Slim):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None


class Requirement(Slim):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt":
                try:
                    excess = int(value or "") - int(self.values[0])
                except (ValueError, IndexError):
                    return False
                return excess > 0 if self.operator == "Gt" else excess < 0
        return False


class Selector(Slim):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        if not self.match_labels.items() <= labels.items():
            return False
        return not self.match_expressions or all(each.matches(labels) for each in self.match_expressions)


class KubeObject(Slim):
    name: str = at("metadata.name", ...)
    namespace: str = at("metadata.namespace", "")
    uid: str = at("metadata.uid", "")
    resource_version: str = at("metadata.resourceVersion", "")
    labels: Words = at("metadata.labels", {})
    annotations: dict[str, str] = at("metadata.annotations", {})
    owners: Shared[Owner] = at("metadata.ownerReferences", ())
    created_at: Time | None = at("metadata.creationTimestamp")
    deleted_at: Time | None = at("metadata.deletionTimestamp")
    unreadable: str = ""
    """The path of a field that could not be read, and has its default. See `read`."""

    @classmethod
    def read(cls, raw: dict[str, Any]) -> Self:
        """Reads an object even if some of its fields make no sense, since leaving it out would hide it.

        Raises ValidationError only for one without a name, which the API server never sends.
        """
        try:
            return cls.model_validate(raw)
        except ValidationError:
            paths = {name: path_of(field.validation_alias) for name, field in cls.model_fields.items()}
        found = {name: path.search_dict_for_path(raw) for name, path in paths.items()}
        # To Kubernetes, null means absent.
        fields = {name: value for name, value in found.items() if value not in (None, PydanticUndefined)}
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            problems = [problem["loc"] for problem in error.errors()]
            readable = {name: fields[name] for name in fields.keys() - {each[0] for each in problems}}
            if "name" not in readable:
                raise
        name, *within = problems[0]
        where = ".".join(map(str, [*paths[str(name)].path, *within]))[:200]
        return cls.model_validate(cls._with_precautions(readable) | {"unreadable": where})

    @classmethod
    def _with_precautions(cls, readable: dict[str, Any]) -> dict[str, Any]:
        """For a kind whose defaults would allow more than its unreadable fields may."""
        return readable

    @field_validator("annotations")
    @classmethod
    def _without_applied_copy(cls, annotations: dict[str, str]) -> dict[str, str]:
        # A second copy of the whole object, secrets in its env included.
        annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)
        return _same_words(annotations)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def is_like(self, other: "KubeObject") -> bool:
        """Whether two versions differ only in fields that we do not read."""
        return vars(self) == vars(other) | {"resource_version": self.resource_version}

    @property
    def controller(self) -> Owner | None:
        for owner in self.owners:
            if owner.controller:
                return owner
        return None


class WithConditions(KubeObject):
    conditions: tuple[Condition, ...] = at("status.conditions", ())

    def condition(self, type_: str) -> Condition | None:
        for condition in self.conditions:
            if condition.type == type_:
                return condition
        return None

    def has(self, type_: str) -> bool:
        condition = self.condition(type_)
        return condition is not None and condition.status == "True"


class ConfigMap(KubeObject):
    data: dict[str, str] = {}
