"""Built-in kinds: a valid object is stored, and then damaged creates, updates and status writes are tried on it.

The requests follow from the seed alone. Most are dry runs, so one difference does not hide the next.
"""

import copy
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

from damage import SAMPLES, SCHEMAS, Damage, fields
from servers import MERGE, Answer, Json, Request, Server, documents

WRITES = 24
CASES = documents(Path(__file__).with_name("cases.yaml"))[0]
KINDS = {
    (f"{kind.get('group', '')}/{kind['version']}".lstrip("/"), kind["kind"]): kind
    for kind in json.loads((SCHEMAS / "kinds.json").read_text())
}
# How many turns a kind gets, beside one for each of its samples.
EXTRA_TURNS = {"Pod": 8, "PersistentVolume": 3, "Job": 1, "Service": 1, "ResourceClaim": 2, "ResourceSlice": 2}
UID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
# The samples' times are all before 2022.
NOW = re.compile(r"20(2[2-9]|[3-9]\d)-\d\d-\d\dT[\d:.]+Z")


@dataclass(frozen=True)
class Write:
    request: Request
    damaged: str


def merge_patch(old: Json, new: Json) -> Json:
    if not isinstance(old, dict) or not isinstance(new, dict):
        return new
    changed = {key: merge_patch(old.get(key), value) for key, value in new.items() if old.get(key) != value}
    return changed | {key: None for key in old if key not in new}


def merged(target: Json, patch: Json) -> Json:
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    return {key: value for key, value in (target | {key: merged(target.get(key), each) for key, each in patch.items()}).items() if value is not None}


class KindEpisode:
    """The episodes with negative numbers play the written cases."""

    def __init__(self, seed: str, number: int) -> None:
        self.random = Random(f"{seed}/{number}")
        turns = [sample for sample in SAMPLES["objects"] for _ in range(1 + EXTRA_TURNS.get(sample["kind"], 0))]
        # A stride, so that a short run too meets many kinds.
        sample = turns[number * 7919 % len(turns)]
        self.case = CASES[number] if number < 0 else None
        if self.case:
            sample = merged(next(each for each in turns if each["kind"] == self.case[0]), self.case[1])
        self.sample = json.loads(json.dumps(sample))
        self.kind = KINDS[self.sample["apiVersion"], self.sample["kind"]]
        self.name = self.sample.setdefault("metadata", {}).setdefault("name", f"k{zlib.crc32(seed.encode()):x}-{number}".replace("--", "-case-"))
        group, version = self.kind.get("group", ""), self.kind["version"]
        self.record = f"{group.partition('.')[0] or 'core'}.{version}.{self.kind['kind']}"
        # Limit ranges and quotas would act on the other kinds.
        self.namespace = "kinds-limits" if self.kind["kind"] in ("LimitRange", "ResourceQuota") else "kinds"
        scope = f"/namespaces/{self.namespace}" if self.kind.get("namespaced") else ""
        self.collection = f"{f'/apis/{group}' if group else '/api'}/{version}{scope}/{self.kind['plural']}"
        self.path = f"{self.collection}/{self.name}"

    def writes(self) -> Iterator[Write]:
        if self.case:
            change, route = [*self.case, "", ""][2:4]
            yield Write(Request("POST", self.collection + ("" if change else "?dryRun=All"), self.sample), "a written case")
            if change:
                yield Write(Request("PATCH", f"{self.path}/{route}".rstrip("/"), change, MERGE), "a written case")
            return
        routes = [route for route in self.kind.get("subresources", []) if route in ("status", "approval")]
        content = [name for name in fields(self.record) if name != "status"]
        for _ in range(WRITES // 2):
            resource = copy.deepcopy(self.sample)
            damaged = Damage(self.random, self.record).apply(resource, content)
            yield Write(Request("POST", f"{self.collection}?dryRun=All", resource), damaged)
        yield Write(Request("POST", self.collection, self.sample), "")
        for route in routes if "status" in self.sample else []:
            yield Write(Request("PATCH", f"{self.path}/{route}", {"status": self.sample["status"]}, MERGE), "")
        for left in reversed(range(WRITES // 2)):
            route = f"/{self.random.choice(routes)}" if routes and self.random.random() < 0.45 else ""
            resource = copy.deepcopy(self.sample)
            damaged = Damage(self.random, self.record).apply(resource, ["status"] if route else content)
            resource.setdefault("metadata", {})["name"] = self.name
            # A damaged webhook, API service or address range would act on the whole server.
            query = "" if left == 0 and self.kind.get("namespaced") else "?dryRun=All"
            yield Write(Request("PATCH", self.path + route + query, merge_patch(self.sample, resource), MERGE), damaged)
        yield Write(Request("GET", self.path), "")

    def play(self, server: Server, writes: list[Write]) -> list[Json]:
        server.send(Request("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}}))
        views = [view(server.send(write.request)) for write in writes]
        server.send(Request("PATCH", self.path, {"metadata": {"finalizers": None}}, MERGE))
        server.send(Request("DELETE", f"{self.path}?gracePeriodSeconds=0&propagationPolicy=Background"))
        return views


def view(answer: Answer) -> Json:
    """The verdict, the refused fields or the content, and apart from these the wording."""
    body = json.loads(NOW.sub("<now>", UID.sub("<uid>", json.dumps(answer.body))))
    if not answer.accepted:
        causes = body.get("details", {}).get("causes", [])
        return {
            "code": answer.code,
            "causes": sorted({f"{cause.get('field')}: {cause.get('reason')}" for cause in causes}),
            "wording": sorted({f"{cause.get('field')}: {cause.get('message')}" for cause in causes}) or [body.get("message")],
        }
    for name in ("resourceVersion", "managedFields"):
        body["metadata"].pop(name, None)
    if body["kind"] == "CertificateSigningRequest":
        # Each server has its own administrator.
        body["spec"] = {name: value for name, value in body["spec"].items() if name not in ("username", "uid", "groups")}
    if body["kind"] == "ResourceQuota":
        # crdlite keeps it, as the quota controller does, and the reference runs without that controller.
        body.pop("status", None)
    if body["kind"] == "Service":
        hide_allocations(body["spec"])
    return {"code": answer.code, "body": body, "wording": answer.warnings}


def hide_allocations(spec: Json) -> None:
    """Each server picks its own addresses and ports."""
    if spec.get("clusterIP", "None") != "None":
        spec["clusterIP"], spec["clusterIPs"] = "<address>", len(spec["clusterIPs"])
    for holder, name in [(spec, "healthCheckNodePort"), *((port, "nodePort") for port in spec.get("ports", []))]:
        if name in holder:
            holder[name] = "<port>"
