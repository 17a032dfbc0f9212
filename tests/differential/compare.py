"""Sends a request to both servers and says how the answers differ."""

import copy
import json
from collections import Counter
from dataclasses import dataclass, field, replace

from deliberate import excuse
from servers import Answer, Json, Request, Server


@dataclass
class Pair:
    ours: Server
    reference: Server
    verbose: bool = False
    verdicts: Counter[int] = field(default_factory=Counter)
    excused: Counter[str] = field(default_factory=Counter)
    differences: int = 0
    # Each server's own metadata of the object that was written last.
    identities: list[Json] = field(default_factory=lambda: [{}, {}])
    owners: Json = field(default_factory=list)

    def send(self, request: Request, context: str) -> Answer | None:
        """The reference's answer, or nothing if the servers may no longer hold the same object."""
        answers, views, before = [], [], self.owners
        for side, server in enumerate((self.ours, self.reference)):
            answer = server.send(addressed(request, self.identities[side]))
            answers.append(answer)
            views.append(view(answer, self.identities[side]))
            if answer.accepted:
                self.identities[side] = answer.body["metadata"]
        ours, theirs = answers
        if self.verbose:
            print(f"{request.method} {request.path} {json.dumps(request.body)}\n  {theirs.code} {json.dumps(theirs.body)}")
        if theirs.accepted:
            self.owners = theirs.body["metadata"].get("managedFields", [])
        if request.method != "GET":
            self.verdicts[theirs.code] += 1
        difference = first_difference(views[0], views[1])
        if not difference:
            return theirs
        versions = {entry["apiVersion"] for entry in before}
        has_others = any(f"/{version}/" not in request.path for version in versions)
        if reason := excuse(request, views[0], views[1], has_others):
            self.excused[reason] += 1
            return None if ours.accepted or theirs.accepted else theirs
        self.differ(f"{context}: {request.method} {request.path} ({request.media_type})", difference)
        print(f"  sent: {json.dumps(request.body)[:2000]}", flush=True)
        return None

    def differ(self, context: str, difference: str) -> None:
        self.differences += 1
        print(f"{context}\n  {difference}")


def addressed(request: Request, identity: Json) -> Request:
    """An update names the version that this server gave the object."""
    if request.method != "PUT":
        return request
    metadata = request.body["metadata"] | {"resourceVersion": identity["resourceVersion"]}
    return replace(request, body=request.body | {"metadata": metadata})


def view(answer: Answer, before: Json) -> Json:
    """An answer without what depends on the clock, on chance or on the order of Go's maps."""
    body = copy.deepcopy(answer.body)
    if not answer.accepted:
        if causes := body.get("details", {}).pop("causes", None):
            # The message only joins the causes.
            del body["message"]
            body["causes"] = sorted({f"{c.get('field')}: {c.get('reason')}: {gist(c)}" for c in causes})
        return {"code": answer.code, "body": body}
    metadata = body["metadata"]
    is_same_object = metadata.pop("uid") == before.get("uid")
    metadata["resourceVersion"] = "same" if is_same_object and metadata["resourceVersion"] == before["resourceVersion"] else "new"
    del metadata["creationTimestamp"]
    metadata["managedFields"] = {
        "/".join(entry.get(part, "") for part in ("manager", "operation", "apiVersion", "subresource")): entry
        | {"time": "time" in entry}
        for entry in metadata.get("managedFields", [])
    }
    return {"code": answer.code, "body": body, "warnings": answer.warnings}


def gist(cause: Json) -> str:
    """A cause about a patch quotes the whole object, with its uid and times."""
    message = str(cause.get("message"))
    return message.rpartition('}": ')[2] if cause.get("field") == "patch" else message


def first_difference(ours: Json, theirs: Json, path: str = "") -> str | None:
    if json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True):
        return None
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.get("code") == theirs.get("code"):
        found = (first_difference(ours.get(key, "<absent>"), theirs.get(key, "<absent>"), f"{path}.{key}") for key in ours | theirs)
        return next(filter(None, found), None)
    if isinstance(ours, list) and isinstance(theirs, list):
        if path.endswith(".causes"):
            ours, theirs = [c for c in ours if c not in theirs], [c for c in theirs if c not in ours]
        elif len(ours) == len(theirs):
            found = (first_difference(a, b, f"{path}[{index}]") for index, (a, b) in enumerate(zip(ours, theirs, strict=True)))
            return next(filter(None, found), None)
    # 1e19 and 10000000000000000000 are one number.
    if {type(ours), type(theirs)} == {int, float} and ours == theirs and abs(ours) >= 2**63:
        return None
    return f"at {path or '.'}\n    crdlite:   {json.dumps(ours)[:900]}\n    reference: {json.dumps(theirs)[:900]}"
