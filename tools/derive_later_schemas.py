#!/usr/bin/env python3
"""Derive schemas/later.json: the fields and types that Kubernetes has added since the rest of schemas/.

No server of those versions is at hand, so this reads the declarations in Kubernetes' Go source.
Each SOURCE is VERSION=FOLDER, oldest first. The folder holds that version of the repositories `api` and
`apiextensions-apiserver`. schemas/README.md describes the output.
"""

import argparse
import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from derive_schemas import render_package

Json = dict[str, Any]

SCHEMAS = Path(__file__).resolve().parent.parent / "schemas"
# The kinds that a later version serves and crdlite acts on, with the first such version.
NEW_KINDS = {
    "admissionregistration.v1.MutatingAdmissionPolicy": "1.36",
    "admissionregistration.v1.MutatingAdmissionPolicyBinding": "1.36",
}
LEAVES = {
    "string": "string",
    "bool": "bool",
    "int32": "int32",
    "int64": "int64",
    "[]byte": "bytes",
    "types.UID": "string",
    "metav1.Time": "time",
    "metav1.MicroTime": "microTime",
    "resource.Quantity": "quantity",
    "intstr.IntOrString": "intOrString",
    "runtime.RawExtension": "json",
}
STRUCT = re.compile(r"^((?://.*\n)*)type (\w+) struct \{\n?((?:[^}\n].*\n|\n)*)\}", re.MULTILINE)
ALIAS = re.compile(r"^type (\w+) (?:= )?([\w.\[\]*]+)$", re.MULTILINE)
IMPORT = re.compile(r'^\s*(\w+)? ?"k8s\.io/api(?:machinery/pkg/apis)?/(\w+)/(v\w+)"', re.MULTILINE)
FIELD = re.compile(r"^((?:\t//.*\n)*)\t(?:\w+ +)?([\w.\[\]*]+) +`(.*)`", re.MULTILINE)


class Source:
    """The Go types of one version, under names such as `core.v1.Pod`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.package = cache(self._read_package)

    def _read_package(self, package: str) -> tuple[Json, dict[str, str], dict[str, str]]:
        root = "apiextensions-apiserver/pkg/apis" if package.startswith("apiextensions.") else "api"
        files = sorted((self.folder / root / package.replace(".", "/")).glob("types*.go"))
        text = "".join(file.read_text() for file in files if not file.stem.endswith(("_test", "_generated")))
        structs = {name: (comment, body) for comment, name, body in STRUCT.findall(text)}
        imports = {alias or version: f"{group}.{version}" for alias, group, version in IMPORT.findall(text)}
        return structs, dict(ALIAS.findall(text)), imports

    def declaration(self, name: str) -> Any:
        package, _, own = name.rpartition(".")
        return self.package(package)[0].get(own)

    def spell(self, package: str, held: str) -> str:
        held = held.removeprefix("*")
        if held in LEAVES:
            return LEAVES[held]
        if held.startswith("[]"):
            return "[]" + self.spell(package, held[2:])
        if held.startswith("map["):
            return "{}" + self.spell(package, held.partition("]")[2])
        _, aliases, imports = self.package(package)
        if "." in held:
            alias, _, held = held.partition(".")
            return self.spell(imports[alias], held)
        if held in aliases:
            return self.spell(package, aliases[held])
        return "string" if (package, held) == ("meta.v1", "ConditionStatus") else f"{package}.{held}"

    def fields(self, name: str, known: Json) -> Iterator[tuple[str, Json]]:
        """Those that are not `known`."""
        package = name.rpartition(".")[0]
        for comment, held, tag in FIELD.findall(self.declaration(name)[1]):
            tags = dict(re.findall(r'(\w+):"([^"]*)"', tag))
            key, *options = tags.get("json", "-").split(",")
            if held == "metav1.TypeMeta":
                yield from ((key, {"type": "string"}) for key in ("kind", "apiVersion") if key not in known)
            elif key == "":
                number = int(tags["protobuf"].split(",")[1])
                inlined = self.spell(package, held)
                if self.declaration(inlined):
                    for key, facts in self.fields(inlined, known):
                        yield key, facts | {"proto": [number, *facts["proto"]]}
            elif key != "-" and key not in known:
                yield key, self.field(self.spell(package, held), held, options, tags, comment)

    @staticmethod
    def field(spelled: str, held: str, options: list[str], tags: dict[str, str], comment: str) -> Json:
        def marked(marker: str) -> list[str]:
            return list(dict.fromkeys(re.findall(rf"// \+(?:k8s:)?{marker}=(\S+)", comment)))

        is_pointer = held.startswith("*")
        is_struct = not is_pointer and (spelled[0].isalpha() and "." in spelled or spelled in ("time", "quantity"))
        is_optional = "+optional" in comment or ("omitempty" in options and "+required" not in comment)
        facts = {
            "type": spelled,
            "proto": [int(number) for number in tags.get("protobuf", "").split(",")[1:2]],
            "pointer": is_pointer,
            "always": "omitzero" not in options and (is_struct or "omitempty" not in options),
            "required": not is_optional,
            "listType": "".join(marked("listType")),
            "listMapKeys": marked("listMapKey"),
            "mapType": "".join(marked("mapType")),
            "patchStrategy": tags.get("patchStrategy"),
            "mergeKey": tags.get("patchMergeKey"),
        }
        return {key: value for key, value in facts.items() if value}


def add_version(version: str, source: Source, known: dict[str, Json], later: Json) -> None:
    pending = [*known, *(kind for kind, since in NEW_KINDS.items() if since == version)]
    while pending:
        name = pending.pop()
        if "." not in name or not source.declaration(name):
            continue
        is_new = name not in known
        fields = known.setdefault(name, {})
        if is_new and "+structType=atomic" in source.declaration(name)[0]:
            later.setdefault(name, {"fields": {}})["mapType"] = "atomic"
        for key, facts in list(source.fields(name, fields)):
            fields[key] = facts
            later.setdefault(name, {"fields": {}})["fields"][key] = facts if is_new else facts | {"since": version}
            pending.append(facts["type"].lstrip("[]{}"))
        if is_new:
            later.setdefault(name, {"fields": {}})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", metavar="SOURCE")
    known = {
        f"{file.stem}.{name}": facts["fields"]
        for file in SCHEMAS.glob("*.v*.json")
        for name, facts in json.loads(file.read_text()).items()
        if not file.stem.startswith("storagemigration")
    }
    later: Json = {}
    for source in parser.parse_args().sources:
        version, _, folder = source.partition("=")
        add_version(version, Source(Path(folder)), known, later)
    (SCHEMAS / "later.json").write_text(render_package(later))


if __name__ == "__main__":
    main()
