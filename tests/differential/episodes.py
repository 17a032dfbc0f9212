"""The life of one generated object: created, then updated, patched and applied by two managers."""

import copy
from random import Random

from compare import Pair
from hook import convert
from servers import APPLY, MERGE, Json, Kind, Request
from values import Generator

WRITES = 12
FAULT_RATE = 0.3


class Episode:
    def __init__(self, seed: str, kinds: list[Kind], namespace: str, name: str) -> None:
        self.random = Random(seed)
        self.generator = Generator(self.random)
        self.kinds, self.namespace, self.name = kinds, namespace, name
        self.live: Json = None
        # What each manager applied last, by route.
        self.applied: dict[tuple[str, str], Json] = {}

    def run(self, pair: Pair, context: str) -> None:
        for step in range(WRITES):
            kind = self.random.choice(self.kinds)
            request, fault = self.next_request(kind)
            answer = pair.send(request, f"{context}, step {step}, fault: {fault}")
            if answer and answer.accepted:
                answer = pair.send(Request("GET", f"{kind.collection(self.namespace)}/{self.name}"), f"{context}, read {step}")
                self.live = answer and answer.body
            if not answer:
                return

    def next_request(self, kind: Kind) -> tuple[Request, str]:
        random, collection = self.random, kind.collection(self.namespace)
        manager = random.choice(["one", "two"])
        query = f"?fieldManager={manager}"
        if self.live and kind.has("scale") and random.random() < 0.15:
            return self.scale(f"{collection}/{self.name}/scale{query}"), "none"
        route = "/status" if self.live and kind.has("status") and random.random() < 0.2 else ""
        verb = random.choice(["apply", "apply", "apply", "update", "patch"] if self.live else ["apply", "create"])
        resource = self.content(kind, route, verb, manager)
        fault = self.generator.spoil(resource, kind.schema) if random.random() < FAULT_RATE else "none"
        if fault != "none" and random.random() < 0.2:
            query += "&fieldValidation=Strict" if verb != "patch" else "&fieldValidation=Ignore"
        path = f"{collection}/{self.name}{route}{query}"
        requests = {
            "create": Request("POST", collection + query, resource),
            "update": Request("PUT", path, resource),
            "patch": Request("PATCH", path, resource, MERGE),
            "apply": Request("PATCH", path + random.choice(["", "&force=true"]), resource, APPLY),
        }
        return requests[verb], fault

    def content(self, kind: Kind, route: str, verb: str, manager: str) -> Json:
        """A new object, or a variation of the live one or of what the manager applied before."""
        part = "status" if route else "spec"
        bases = [None, self.live, self.live, self.applied.get((manager, route)) if verb == "apply" else self.live]
        base = convert(self.random.choice(bases) or {}, kind.api_version)
        resource = {key: copy.deepcopy(base[key]) for key in ("spec", "status") if key in base}
        if part in resource:
            self.generator.vary(resource, kind.schema)
        elif part in kind.schema["properties"]:
            resource[part] = self.generator.value(kind.schema["properties"][part])
        kept = ("labels", "annotations", "finalizers", "ownerReferences")
        metadata = {key: value for key, value in base.get("metadata", {}).items() if key in kept}
        metadata |= self.generator.metadata() | {"name": self.name}
        resource |= {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
        if verb == "apply":
            self.applied[manager, route] = copy.deepcopy(resource)
        return resource

    def scale(self, path: str) -> Request:
        # The reference splits an entry in two when the replicas stay; docs/compatibility.md has it.
        current = self.live.get("spec", {}).get("replicas")
        spec = {"replicas": self.random.choice([count for count in range(4) if count != current])}
        scale = {"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": self.name}, "spec": spec}
        if self.random.random() < 0.05:
            return Request("PATCH", path, scale, APPLY)
        return self.random.choice([Request("PUT", path, scale), Request("PATCH", path, {"spec": spec}, MERGE)])
