"""Converts dataclasses to and from JSON values with pydantic, and upgrades stored formats.

pydantic is imported on first use, so that defining a record adds nothing to start-up time.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, cast

from nas_core.core.errors import InputError

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler, TypeAdapter
    from pydantic_core import CoreSchema, ErrorDetails

JsonObject = dict[str, Any]

_EXPECTED_VALUES = {
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "string_type": "text",
    "list_type": "a list",
    "tuple_type": "a list",
    "too_long": "a shorter list",
    "dict_type": "a mapping of names to values",
    "dataclass_type": "a mapping of names to values",
}
"""By pydantic's error type."""


def stored_as[Record: type](**keys: str) -> Callable[[Record], Record]:
    """Give a dataclass's renamed fields their stored keys, as `field_name="stored_key"`.

    Nested dataclasses without this decorator inherit the mapping.
    """

    def set_aliases(record_type: Record) -> Record:
        config = {"alias_generator": lambda name: keys.get(name, name), "serialize_by_alias": True}
        cast(Any, record_type).__pydantic_config__ = config
        return record_type

    return set_aliases


class ByKind:
    """Marks a union of dataclasses as tagged by `kind`: `Annotated[A | B, ByKind()]`."""

    def __get_pydantic_core_schema__(
        self, union: Any, handler: "GetCoreSchemaHandler"
    ) -> "CoreSchema":
        from pydantic import Discriminator

        return handler.generate_schema(Annotated[union, Discriminator("kind")])


@dataclass(frozen=True)
class Format:
    """A stored JSON format with a `version` key."""

    name: str
    upgrades: Sequence[Callable[[JsonObject], JsonObject]] = ()
    """The first converts version 1 to 2, the second 2 to 3, and so on."""

    @property
    def version(self) -> int:
        """The current version, which this release writes."""
        return len(self.upgrades) + 1

    def upgrade(self, stored: JsonObject) -> JsonObject:
        """Return `stored` in the current version. Raise `InputError` if it is of a later one."""
        version = stored.get("version", 1)
        if type(version) is not int or not 1 <= version <= self.version:
            raise InputError(
                f"This {self.name} has format version {version!r:.20}, and this release reads up "
                f"to {self.version}. Upgrade CNASV to open it."
            )
        for upgrade in self.upgrades[version - 1 :]:
            stored = upgrade(stored)
        return stored | {"version": self.version}


def to_json(record: object) -> JsonObject:
    """Return a dataclass as JSON values, under its stored keys."""
    return cast(JsonObject, _get_adapter(cast(Any, type(record))).dump_python(record, mode="json"))


def from_json[Record](record_type: type[Record], value: object, name: str) -> Record:
    """Validate JSON values strictly as `record_type`. Error messages call the value `name`."""
    from pydantic import ValidationError

    try:
        text = json.dumps(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{name} must hold only JSON values: {error}.") from None
    adapter = _get_adapter(cast(Any, record_type))
    try:
        return cast(Record, adapter.validate_json(text, strict=True, extra="forbid"))
    except ValidationError as error:
        raise _make_input_error(error.errors(), record_type, value, name) from None


def lowercase_choices(record_type: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with any spelling of a `Literal` field's choice replaced by that choice."""
    choices = {field.name: _list_choices(field.type) for field in fields(record_type)}

    def normalize(value: Any, allowed: list[str]) -> Any:
        if allowed and isinstance(value, list | tuple):
            return [normalize(item, allowed) for item in value]
        return value.lower() if isinstance(value, str) and value.lower() in allowed else value

    return {key: normalize(value, choices.get(key, [])) for key, value in values.items()}


def format_unknown_name(noun: str, given: str, known: list[str]) -> str:
    """Return a message that rejects `given` and suggests the closest of `known`."""
    if close := get_close_matches(given.lower(), known, n=1):
        return f"Unknown {noun} {given!r}. Did you mean {close[0]!r}?"
    return f"Unknown {noun} {given!r}. Choose from: {', '.join(known)}."


def _list_choices(annotation: Any) -> list[str]:
    if isinstance(annotation, str):
        return [annotation]
    arguments = getattr(annotation, "__args__", ())
    return [choice for argument in arguments for choice in _list_choices(argument)]


@cache
def _get_adapter(record_type: Any) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(record_type)


def _make_input_error(
    errors: "list[ErrorDetails]", record_type: Any, value: object, name: str
) -> InputError:
    # A misspelt key also makes a required one missing, and explains more.
    error = min(errors, key=lambda error: error["type"] != "unexpected_keyword_argument")
    kind = error["type"]
    context = error.get("ctx", {})
    if isinstance(cause := context.get("error"), InputError):  # From `__post_init__`.
        return cause
    if kind == "unexpected_keyword_argument":
        *parents, key = error["loc"]
        schema = _get_adapter(record_type).json_schema()
        records = [schema, *schema.get("$defs", {}).values()] if parents else [schema]
        known = [key for record in records for key in record.get("properties", ())]
        path = _format_path(name, value, parents)
        if parents and not get_close_matches(str(key).lower(), known):
            return InputError(f"{path}: Unknown name {key!r:.60}.")
        return InputError(f"{path}: {format_unknown_name('name', str(key), known)}")
    if kind == "missing":
        *parents, key = error["loc"]
        return InputError(f"{_format_path(name, value, parents)} has no {key!r}.")
    path = _format_path(name, value, error["loc"])
    received = f"{error['input']!r:.60}"
    if kind in ("union_tag_invalid", "union_tag_not_found"):
        return InputError(f"{path} has no known kind: {received}.")
    if kind == "literal_error":
        choices = context["expected"].replace(" or ", ", ").replace("'", "")
        return InputError(f"{path} must be one of {choices}, not {received}.")
    if kind in _EXPECTED_VALUES:
        return InputError(f"{path} must be {_EXPECTED_VALUES[kind]}, not {received}.")
    return InputError(f"{path}: {error['msg']}, got {received}.")


def _format_path(name: str, value: Any, location: Sequence[str | int]) -> str:
    """Follow `location` into `value`, skipping the labels that pydantic gives union members."""
    for part in location:
        if isinstance(value, dict) and part in value:
            name += f".{part}"
            value = value[part]
        elif isinstance(value, list | tuple) and isinstance(part, int):
            name += f"[{part}]"
            value = value[part]
    return name
