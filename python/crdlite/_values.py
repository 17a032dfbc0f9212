"""The values that callers pass, as the JSON that the server takes."""

import base64
import dataclasses
import enum
import os
from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta, timezone
from typing import Any

Seconds = float | timedelta


def seconds(span: Seconds) -> float:
    return span.total_seconds() if isinstance(span, timedelta) else span


def manifests(given: Iterable[Any]) -> dict[str, list[Any]]:
    """Sorts paths, objects and collections of either into the body of `apply`."""
    found: dict[str, list[Any]] = {"paths": [], "objects": []}
    for one in given:
        if isinstance(one, str) and "\n" in one:
            raise TypeError("a string names a file; pass YAML text through yaml.safe_load_all")
        if isinstance(one, (str, bytes, os.PathLike)):
            found["paths"].append(os.path.abspath(os.fsdecode(one)))
        elif (fields := _fields(one)) is not None:
            found["objects"].append(to_json(fields))
        elif isinstance(one, Iterable):
            # `yaml.safe_load_all` gives None for an empty document.
            for name, more in manifests(item for item in one if item is not None).items():
                found[name] += more
        else:
            raise TypeError(f"expected a path, an object or a list of them, not {type(one).__name__}")
    return found


def to_json(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return to_json(value.value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, datetime):
        aware = value if value.tzinfo else value.replace(tzinfo=timezone.utc)
        return aware.isoformat().replace("+00:00", "Z")
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if (fields := _fields(value)) is not None:
        return {name: to_json(field) for name, field in fields.items()}
    if isinstance(value, Iterable):
        return [to_json(item) for item in value]
    raise TypeError(f"a {type(value).__name__} cannot be part of a manifest")


def _fields(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a mapping or of a client library's model, under their names in JSON."""
    if isinstance(value, Mapping):
        return value
    fields: Mapping[Any, Any]
    if hasattr(type(value), "attribute_map"):
        # The `to_dict` of the kubernetes packages gives Python's names.
        fields = {name: getattr(value, attribute) for attribute, name in value.attribute_map.items()}
    elif hasattr(value, "model_dump"):
        fields = value.model_dump(mode="json", by_alias=True, exclude_none=True)
    elif hasattr(value, "to_dict"):
        fields = value.to_dict()
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        return None
    return {name: field for name, field in fields.items() if field is not None}
