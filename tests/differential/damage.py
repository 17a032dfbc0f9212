"""Changes to a built-in object, chosen by walking its types, so that every field of every kind gets its turn."""

import copy
import json
from functools import cache
from itertools import pairwise
from pathlib import Path
from random import Random

from servers import Json, documents

SCHEMAS = Path(__file__).resolve().parents[2] / "schemas"
SAMPLES = documents(Path(__file__).with_name("kinds.yaml"))[0]
METADATA = "meta.v1.ObjectMeta"
# Types that many kinds hold. Elsewhere than in the kind named here, they get no more turns than this many fields.
SHARED = {"core.v1.PodTemplateSpec": 12, "meta.v1.LabelSelector": 2, "core.v1.PersistentVolumeClaimTemplate": 12}
TEXTS = ["", "", "x", "x", "other", "Bad Value!", "Upper", "a.b", "example.com/x", "/abs", "../up", "a" * 64, "a" * 260, " x ", "*", "1a"]
NUMBERS = [-1, -1, 0, 0, 1, 1, 2, 3, 5, 31, 100, 101, 512, 600, 4000, 65536, 100001, 2147483647]
LEAVES: dict[str, list[Json]] = {
    "bool": [True, True, False],
    "int32": NUMBERS,
    "int64": [*NUMBERS, 2147483648, 2**33],
    "intOrString": [-1, 0, 1, 80, 70000, "", "0%", "10%", "100%", "101%", "-1%", "5", "http", "Bad Name"],
    "quantity": ["0", "-1", "1", "2", "100m", "1500m", "1Ki", "2Mi", "1Gi", "3Gi"],
    "time": ["2020-01-02T03:04:05Z", "2019-01-02T03:04:05Z", "2021-01-02T03:04:05Z"],
    "microTime": ["2020-01-02T03:04:05.000000Z", "2021-01-02T03:04:05.000001Z"],
    "bytes": ["", "eA==", "e30="],
    "json": [{}, {"a": 1}, [1], "x", 1],
}
Step = tuple[str, Json]


@cache
def fields(record: str) -> Json:
    package, _, name = record.rpartition(".")
    found = json.loads((SCHEMAS / f"{package}.json").read_text())[name]["fields"]
    if record == METADATA:
        return {name: found[name] for name in ("name", "labels", "annotations", "finalizers")}
    return {name: field for name, field in found.items() if "proto" in field}


def element(holds: str) -> str:
    return holds.lstrip("[]{}")


@cache
def weight(holds: str) -> int:
    """How many fields a type has, with those of the types in it."""
    holds = element(holds)
    if "." not in holds:
        return 1
    return SHARED.get(holds) or 1 + sum(weight(field["type"]) for field in fields(holds).values())


class Damage:
    def __init__(self, random: Random, record: str) -> None:
        self.random, self.record = random, record

    def apply(self, resource: Json, parts: list[str]) -> str:
        """Changes a field under one of `parts`, and now and then a neighbour too. Gives their paths."""
        content = [part for part in parts if part != "metadata"]
        route = self.route(self.record, resource, parts if self.random.random() < 0.15 else content)
        changed = [self.change(resource, route)]
        while self.random.random() < 0.3:
            shared = route[: max(1, len(route) - self.random.choice([1, 1, 2, 3]))]
            if "." in (holds := element(shared[-1][1]["type"])):
                changed.append(self.change(resource, shared + self.route(holds, None, None)))
        return " ".join(changed)

    def route(self, record: str, value: Json, names: list[str] | None) -> list[Step]:
        """Half of the time it keeps to the fields that the object has."""
        choices = [(name, field) for name, field in fields(record).items() if names is None or name in names]
        present = [choice for choice in choices if isinstance(value, dict) and choice[0] in value]
        if present and self.random.random() < 0.4:
            choices = present
        name, field = self.random.choices(choices, [weight(field["type"]) ** 0.7 for _, field in choices])[0]
        holds = element(field["type"])
        if "." not in holds or self.random.random() < 0.12:
            return [(name, field)]
        inner = value.get(name) if isinstance(value, dict) else None
        return [(name, field), *self.route(holds, inner[0] if isinstance(inner, list) and inner else inner, None)]

    def change(self, parent: Json, route: list[Step]) -> str:
        record = self.record
        for (name, field), (following, _) in pairwise(route):
            record = element(field["type"])
            parent = self.enter(parent, name, field["type"], following)
        name, field = route[-1]
        if name in parent and self.random.random() < 0.25:
            del parent[name]
        else:
            parent[name] = self.value(field["type"], parent.get(name), self.words(record, name, field))
        return ".".join(name for name, _ in route)

    def enter(self, parent: Json, name: str, holds: str, following: str) -> Json:
        """The object at a field, or one of those in it. What is missing is added in a valid form."""
        fresh = self.sample(element(holds), following)
        if holds.startswith("{}"):
            entries = parent[name] = parent.get(name) or {"extra": fresh}
            return self.random.choice(list(entries.values()))
        if not holds.startswith("[]"):
            # A volume has one source, so a new one takes the place of the sample's.
            if holds.endswith("VolumeSource") and name not in parent:
                parent.pop("hostPath", None)
            return parent.setdefault(name, fresh)
        items = parent.setdefault(name, [])
        fitting = [item for item in items if following in item]
        if fitting and self.random.random() < 0.9:
            return self.random.choice(fitting)
        if not items or self.random.random() < (0.9 if name == "volumes" else 0.3):
            if any("name" in item and item["name"] == fresh.get("name") for item in items):
                fresh["name"] += str(len(items))
            items.append(fresh)
        return items[-1]

    def sample(self, record: str, having: str = "") -> Json:
        samples = SAMPLES["types"].get(record.rpartition(".")[2], [{}])
        samples = [sample for sample in samples if sample.keys() <= fields(record).keys()] or [{}]
        return copy.deepcopy(self.random.choice([sample for sample in samples if having in sample] or samples))

    def words(self, record: str, name: str, field: Json) -> list[Json]:
        """The values that mean something in a field; for a map, the keys."""
        known = SAMPLES["words"]
        return [*field.get("enum", [])[:8], *known.get(f"{record.rpartition('.')[2]}.{name}", known.get(name, []))]

    def value(self, holds: str, current: Json, words: list[Json]) -> Json:
        random = self.random
        if holds.startswith("[]"):
            items = list(current or [])
            way = random.choice(["add", "add", "add", "replace", "replace", "repeat", "repeat", "drop", "many"])
            if way == "drop" and items:
                return items[:-1]
            new = self.value(holds[2:], None, words)
            if way == "many" and random.random() < 0.3:
                return [copy.deepcopy(new) for _ in range(random.choice([3, 5, 9, 33]))]
            if way == "repeat":
                items = items or [new]
                return [*items, copy.deepcopy(items[0])]
            return [new] if way == "replace" else [*items, new]
        if holds.startswith("{}"):
            key = random.choice(list(current)) if current and random.random() < 0.3 else self.value("string", None, words)
            kept = current if current and random.random() < 0.8 else {}
            return kept | {key: self.value(holds[2:], None, SAMPLES["entries"].get(key, ["x"] if holds == "{}string" else []))}
        if "." in holds:
            return self.sample(holds) if random.random() < 0.7 else {}
        if words and holds in ("string", "int32", "bytes") and isinstance(words[0], int) == (holds == "int32") and random.random() < 0.65:
            return random.choice(words)
        return random.choice(TEXTS if holds == "string" else LEAVES[holds])
