#!/usr/bin/env python3
"""Derive schemas/ from a running kube-apiserver and its program file.

Discovery gives the names of the kinds. OpenAPI gives list types, merge keys, defaults, enums and
required fields. The program's reflection data gives Go's types and the protobuf field numbers.
schemas/README.md describes the output.
"""

import argparse
import json
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from go_types import Field, Kind, Program, Type

Json = dict[str, Any]

GROUP_VERSIONS = [
    "v1",
    "apiregistration.k8s.io/v1",
    "apps/v1",
    "events.k8s.io/v1",
    "authentication.k8s.io/v1",
    "authorization.k8s.io/v1",
    "autoscaling/v2",
    "autoscaling/v1",
    "batch/v1",
    "certificates.k8s.io/v1",
    "networking.k8s.io/v1",
    "policy/v1",
    "rbac.authorization.k8s.io/v1",
    "storage.k8s.io/v1",
    "admissionregistration.k8s.io/v1",
    "apiextensions.k8s.io/v1",
    "scheduling.k8s.io/v1",
    "coordination.k8s.io/v1",
    "node.k8s.io/v1",
    "discovery.k8s.io/v1",
    "resource.k8s.io/v1",
    "flowcontrol.apiserver.k8s.io/v1",
]
SUBRESOURCES = {"status", "scale", "finalize", "eviction", "token", "approval", "binding", "resize", "ephemeralcontainers"}
META = "k8s.io/apimachinery/pkg/apis/meta/v1"
EXTENSIONS = "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
AGGREGATOR = "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
# Types that travel in requests and answers without being a resource's own.
PAYLOADS = [
    "k8s.io/api/autoscaling/v1.Scale",
    "k8s.io/api/policy/v1.Eviction",
    "k8s.io/api/authentication/v1.TokenRequest",
    f"{META}.DeleteOptions",
    f"{META}.ListMeta",
    f"{META}.Status",
]
# Structs whose JSON is not an object of their fields.
LEAVES = {
    f"{META}.Time": "time",
    f"{META}.MicroTime": "microTime",
    f"{META}.FieldsV1": "json",
    f"{EXTENSIONS}.JSON": "json",
    "k8s.io/apimachinery/pkg/runtime.RawExtension": "json",
    "k8s.io/apimachinery/pkg/api/resource.Quantity": "quantity",
    "k8s.io/apimachinery/pkg/util/intstr.IntOrString": "intOrString",
}
SCALARS: dict[int, str] = {
    Kind.BOOL: "bool",
    Kind.INT32: "int32",
    Kind.INT64: "int64",
    Kind.FLOAT64: "float64",
    Kind.STRING: "string",
}
MARKERS = {
    "x-kubernetes-list-type": "listType",
    "x-kubernetes-list-map-keys": "listMapKeys",
    "x-kubernetes-map-type": "mapType",
    "x-kubernetes-patch-strategy": "patchStrategy",
    "x-kubernetes-patch-merge-key": "mergeKey",
    "enum": "enum",
    "default": "default",
}


def root_path(group_version: str) -> str:
    return f"apis/{group_version}" if "/" in group_version else f"api/{group_version}"


def import_path(group: str, version: str) -> str:
    if group == "apiextensions.k8s.io":
        return EXTENSIONS
    if group == "apiregistration.k8s.io":
        return AGGREGATOR
    return f"k8s.io/api/{group.partition('.')[0] or 'core'}/{version}"


def short_name(full_name: str) -> str:
    """`k8s.io/api/core/v1.Pod` is `core.v1.Pod`."""
    return ".".join(full_name.split("/")[-2:])


def openapi_name(full_name: str) -> str:
    return full_name.replace("k8s.io/", "io.k8s.").replace("/", ".")


def describe_kinds(group_version: str, resources: list[Json]) -> Iterator[Json]:
    group, _, version = group_version.rpartition("/")
    children = defaultdict(list)
    for resource in resources:
        parent, _, child = resource["name"].partition("/")
        if child in SUBRESOURCES:
            children[parent].append(child)
    for resource in resources:
        is_stored = "watch" in resource["verbs"]
        if "/" in resource["name"]:
            continue
        facts = {
            "group": group,
            "version": version,
            "kind": resource["kind"],
            "plural": resource["name"],
            "singular": resource["singularName"],
            "namespaced": resource["namespaced"],
            "stored": is_stored,
            "shortNames": resource.get("shortNames"),
            "categories": resource.get("categories"),
            "subresources": children[resource["name"]],
            "storageVersionHash": resource.get("storageVersionHash"),
        }
        yield {key: value for key, value in facts.items() if value}


class Records:
    """Collects the structs that some roots reach."""

    def __init__(self, definitions: Json) -> None:
        self.definitions = definitions
        self.found: dict[str, Json] = {}

    def add(self, record: Type) -> str:
        name = short_name(record.full_name)
        if name not in self.found:
            definition = self.definitions.get(openapi_name(record.full_name), {})
            self.found[name] = facts = {}
            if "x-kubernetes-map-type" in definition:
                facts["mapType"] = definition["x-kubernetes-map-type"]
            facts["fields"] = dict(self.fields(record, definition, []))
        return name

    def fields(self, record: Type, definition: Json, route: list[int]) -> Iterator[tuple[str, Json]]:
        for field in record.fields():
            name = field.tags.get("json", "").partition(",")[0]
            protobuf = field.tags.get("protobuf")
            numbers = [*route, int(protobuf.split(",")[1])] if protobuf and protobuf != "-" else []
            if field.embedded and not name:
                # TypeMeta has no number: protobuf carries it in the envelope.
                inlined = self.fields(field.type, definition, numbers)
                yield from ((key, facts if numbers else {"type": facts["type"]}) for key, facts in inlined)
            elif name != "-":
                name = name or field.name
                yield name, self.field(name, field, definition, numbers)

    def field(self, name: str, field: Field, definition: Json, numbers: list[int]) -> Json:
        options = field.tags.get("json", "").split(",")[1:]
        is_pointer = field.type.kind == Kind.POINTER
        held = field.type.element if is_pointer else field.type
        published = definition.get("properties", {}).get(name, {})
        is_struct = field.type.kind == Kind.STRUCT
        facts = {
            "type": self.spell(held),
            "proto": numbers,
            "pointer": is_pointer,
            # `omitempty` never omits a struct.
            "always": "omitzero" not in options and (is_struct or "omitempty" not in options),
            "required": name in definition.get("required", []),
            **{ours: published.get(theirs) for theirs, ours in MARKERS.items()},
            "goType": held.spelling if is_renamed(held) else None,
        }
        return {key: value for key, value in facts.items() if value}

    def spell(self, held: Type) -> str:
        match held.kind:
            case Kind.STRUCT:
                return LEAVES.get(held.full_name) or self.add(held)
            case Kind.POINTER:
                return self.spell(held.element)
            case Kind.SLICE:
                return "bytes" if held.element.kind == Kind.UINT8 else f"[]{self.spell(held.element)}"
            case Kind.MAP:
                return f"{{}}{self.spell(held.element)}"
            case scalar:
                return SCALARS[scalar]


def is_renamed(held: Type) -> bool:
    """Whether Go's errors call the type something that its shape does not tell."""
    if held.kind in (Kind.SLICE, Kind.MAP):
        return not held.spelling.startswith(("[]", "map[string]")) or is_renamed(held.element)
    return held.kind in SCALARS and held.spelling != SCALARS[held.kind]


def render_package(records: dict[str, Json]) -> str:
    """One field a line, so that a new Kubernetes version makes a readable diff."""
    blocks = []
    for name, facts in sorted(records.items()):
        map_type = f'"mapType": {json.dumps(facts["mapType"])}, ' if "mapType" in facts else ""
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(field)}" for key, field in facts["fields"].items())
        blocks.append(f'{json.dumps(name)}: {{{map_type}"fields": {{\n{lines}\n}}}}')
    return "{\n" + ",\n".join(blocks) + "\n}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubeconfig", required=True, help="reaches the running server")
    parser.add_argument("--bin", required=True, type=Path, help="the folder with kube-apiserver and kubectl")
    parser.add_argument("--output", type=Path, default=Path(__file__).resolve().parent.parent / "schemas")
    options = parser.parse_args()

    def get(path: str) -> Any:
        command = [options.bin / "kubectl", "--kubeconfig", options.kubeconfig, "get", "--raw", path]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    kinds: list[Json] = []
    definitions: Json = {}
    for group_version in GROUP_VERSIONS:
        kinds += describe_kinds(group_version, get(f"/{root_path(group_version)}")["resources"])
        definitions |= get(f"/openapi/v3/{root_path(group_version)}")["components"]["schemas"]

    structs = Program(options.bin / "kube-apiserver").structs()
    records = Records(definitions)
    for name in [f"{import_path(k.get('group', ''), k['version'])}.{k['kind']}" for k in kinds] + PAYLOADS:
        records.add(structs[name])

    packages: dict[str, Json] = defaultdict(dict)
    for name, facts in records.found.items():
        package, _, record = name.rpartition(".")
        packages[package][record] = facts
    for package, members in packages.items():
        (options.output / f"{package}.json").write_text(render_package(members))
    (options.output / "kinds.json").write_text("[\n" + ",\n".join(map(json.dumps, kinds)) + "\n]\n")


if __name__ == "__main__":
    main()
