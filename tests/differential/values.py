"""Random values for a schema: ones that its keywords allow, and ones with a single fault.

CEL rules are not consulted, so some of the allowed values break one. Both servers have to notice.
"""

import copy
import functools
import re
from collections.abc import Iterator
from random import Random

from servers import Json

# Few enough that two managers often choose the same key or the same value.
WORDS = [
    "a", "b", "web", "example.com", "*.example.com", "example.com/name", "Service", "Ready", "HTTP", "/", "/a/b",
    "", "1", "80", "5s", "1h30m", "100Mi", "0.5", "50%", "10.0.0.1", "https://example.com/a", "oci://example.com/a",
    "ssh://example.com/a", "X-Header", "a<b&c", "é 日本", "sha256:" + "0" * 64, "info", "infinity", "1.2", "abort", "v1.2.3",
]  # fmt: skip
FORMATTED = {
    "date-time": ["2020-01-02T03:04:05Z", "2021-06-07T08:09:10.5+02:00"],
    "date": ["2020-01-02"],
    "duration": ["5s", "2h"],
    "byte": ["YQ==", "aGVsbG8="],
    "uuid": ["11111111-2222-3333-4444-555555555555"],
    "ipv4": ["10.0.0.1"],
}
ANY_VALUES: list[Json] = [1, 2.5, "a", True, None, [], {}, ["a"], [{"a": 1}], {"a": 1}, {"b": {"a": "x"}}, {"b": {}}]
KEYS = ["a", "b", "example.com/c"]

# A value's container, its key or index there, and its schema.
Place = tuple[Json, Json, Json]


@functools.cache
def words_for(pattern: str, shortest: int, longest: int) -> list[str]:
    # Python allows a flag only at the very start.
    pattern = "(?i)" + pattern.replace("(?i)", "") if "(?i)" in pattern else pattern
    return [word for word in WORDS if shortest <= len(word) <= longest and re.search(pattern, word)] or WORDS


class Generator:
    def __init__(self, random: Random) -> None:
        self.random = random
        # How many optional fields an object gets, on average.
        self.richness = random.choice([0.7, 1.5, 2.5])

    def value(self, schema: Json, depth: int = 0) -> Json:
        choose = self.random.choice
        if schema.get("nullable") and self.random.random() < 0.2:
            return None
        if "enum" in schema:
            return choose(schema["enum"])
        match schema.get("type"):
            case "object":
                return self.fields(schema, depth)
            case "array":
                return self.items(schema, depth)
            case "boolean":
                return choose([True, False])
            case "integer" | "number":
                return self.number(schema)
            case None if not schema.get("x-kubernetes-int-or-string"):
                return copy.deepcopy(choose(ANY_VALUES))
            case None if self.random.random() < 0.5:
                return choose([0, 1, 80])
        words = words_for(schema.get("pattern", ""), schema.get("minLength", 0), schema.get("maxLength", 999))
        return choose(FORMATTED.get(schema.get("format")) or words[: choose([3, len(words)])])

    def number(self, schema: Json) -> Json:
        low = schema.get("minimum", 0) + schema.get("exclusiveMinimum", False)
        high = schema.get("maximum", 2**31 - 1) - schema.get("exclusiveMaximum", False)
        fractions = [low + 0.5] if schema["type"] == "number" else []
        return self.random.choice([low, min(low + 1, high), min(low + 80, high), high, *fractions])

    def fields(self, schema: Json, depth: int) -> Json:
        properties = schema.get("properties", {})
        chance = min(0.6, self.richness * (2 if depth == 0 else 1) / (len(properties) + depth + 1))
        made = {
            name: self.value(field, depth + 1)
            for name, field in properties.items()
            if name in schema.get("required", []) or self.random.random() < chance
        }
        others = schema.get("additionalProperties", {} if schema.get("x-kubernetes-preserve-unknown-fields") else None)
        if isinstance(others, dict):
            made |= {key: self.value(others, depth + 1) for key in self.random.sample(KEYS, self.random.randint(0, 2))}
        if schema.get("x-kubernetes-embedded-resource"):
            made |= {"apiVersion": "v1", "kind": "Inner", "metadata": {"name": "inner", **self.metadata()}}
        return made

    def items(self, schema: Json, depth: int) -> Json:
        count = min(max(self.random.choice([0, 1, 1, 1, 2, 2, 3]), schema.get("minItems", 0)), schema.get("maxItems", 9))
        made = [self.value(schema["items"], depth + 1) for _ in range(count)]
        match schema.get("x-kubernetes-list-type"):
            case "set":
                return list({repr(item): item for item in made}.values())
            case "map":
                keys = schema["x-kubernetes-list-map-keys"]
                return list({repr([item.get(key) for key in keys]): item for item in made}.values())
        return made

    def metadata(self) -> Json:
        def some(choices: list[str]) -> list[str]:
            return self.random.sample(choices, self.random.randint(0, 2))

        owner = {"apiVersion": "example.com/v1", "kind": "Owner", "name": self.random.choice("ab")}
        choices = {
            "labels": {key: self.random.choice("xy") for key in some(KEYS)},
            "annotations": {key: self.random.choice(WORDS) for key in some(KEYS)},
            "finalizers": some(["example.com/a", "example.com/b", "example.com/c"]),
            "ownerReferences": [owner | {"uid": uid} for uid in some(["u1", "u2", "u3"])],
        }
        return {name: value for name, value in choices.items() if self.random.random() < 0.15}

    def vary(self, resource: Json, schema: Json) -> None:
        """Changes, adds, drops or reorders a little, within what the schema allows."""
        for _ in range(self.random.randint(0, 3)):
            if not (found := list(places(resource, schema))):
                return
            parent, key, field = self.random.choice(found)
            value, action = parent[key], self.random.random()
            if isinstance(value, dict) and action < 0.7:
                optional = [name for name in value if name not in field.get("required", [])]
                if optional and action < 0.4:
                    del value[self.random.choice(optional)]
                else:
                    parent[key] = self.fields(field, 2) | value
            elif isinstance(value, list) and value and action < 0.7:
                self.random.shuffle(value)
                del value[self.random.randint(max(1, field.get("minItems", 0)), len(value) + 9) :]
            else:
                parent[key] = self.value(field, 2)

    def spoil(self, resource: Json, schema: Json) -> str:
        """Puts one fault in, and names it. Rare faults are as likely as common ones."""
        by_name: dict[str, list[tuple[Json, Json, Json]]] = {}
        metadata = resource["metadata"]
        by_name["metadata"] = [(resource, "metadata", metadata | change) for change in BAD_METADATA]
        for parent, key, field in places(resource, schema):
            for name, value in faults(parent[key], field):
                by_name.setdefault(name, []).append((parent, key, value))
        name = self.random.choice(sorted(by_name))
        parent, key, value = self.random.choice(by_name[name])
        parent[key] = copy.deepcopy(value)
        return name


BAD_METADATA: list[Json] = [
    {"labels": {"a": "-"}},
    {"labels": {"a b": "x"}},
    {"labels": {"a": 1}},
    {"annotations": {"a/b/c": "x"}},
    {"finalizers": ["a b"]},
    {"lables": {"a": "b"}},
    {"ownerReferences": [{"uid": "u1"}]},
]


def places(value: Json, schema: Json) -> Iterator[Place]:
    """Every value below this one that has a schema, outside the fields that all resources share."""
    if isinstance(value, dict):
        others = schema.get("additionalProperties")
        skipped = ("apiVersion", "kind", "metadata") if "apiVersion" in value and "metadata" in value else ()
        children = [(key, schema.get("properties", {}).get(key, others)) for key in value if key not in skipped]
    elif isinstance(value, list):
        children = [(index, schema.get("items")) for index in range(len(value))]
    else:
        return
    for key, child in children:
        if isinstance(child, dict):
            yield value, key, child
            yield from places(value[key], child)


def faults(value: Json, schema: Json) -> Iterator[tuple[str, Json]]:
    yield "null", None
    wrong_values: list[Json] = ["text", 7, 1.5, True, [], {}]
    for wrong in wrong_values:
        if type(wrong) is not type(value):
            yield "type", wrong
    if isinstance(value, dict):
        yield "unknown field", value | {"unheardOf": 1}
        for name in schema.get("required", []):
            yield "required", {key: field for key, field in value.items() if key != name}
        if "maxProperties" in schema and value:
            yield "maxProperties", {f"k{n}": next(iter(value.values())) for n in range(schema["maxProperties"] + 1)}
    elif isinstance(value, list) and value:
        yield "duplicate", [*value, value[0]]
        if schema.get("minItems"):
            yield "minItems", []
        if schema.get("maxItems", 999) <= 64:
            yield "maxItems", value[:1] * (schema["maxItems"] + 1)
    elif isinstance(value, str):
        for keyword in ("enum", "pattern", "format"):
            if keyword in schema:
                yield keyword, "Not Allowed!"
        if schema.get("minLength"):
            yield "minLength", ""
        if "maxLength" in schema:
            yield "maxLength", "a" * (schema["maxLength"] + 1)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield "overflow", 2**31
        yield "overflow", 1e19
        for keyword, step in (("minimum", -1), ("maximum", 1)):
            if keyword in schema:
                yield keyword, schema[keyword] + step
