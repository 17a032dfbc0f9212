"""The differences that docs/compatibility.md lists. Each excuses only what it explains."""

import copy
import re

from servers import APPLY, Json, Request

MISFIT = "failed to create typed patch object"
LIST_FOR_TEXT = 'must be of type string: "array"'
# The servers spell a key of the wrong type differently.
KEY = re.compile(r"\[[^.]*=.*?\]+")
# What only the reference refuses, by a pattern of its message.
UNCHECKED = {
    "disallowed by cluster policy": "privileged containers are allowed",
    "admin access to devices requires": "admin access to devices needs no label on the namespace",
}
ALLOCATION = re.compile("failed to allocate|provided port is|duplicate nodePort")
DIFFERENT_CONTENT = {
    "HorizontalPodAutoscaler": "autoscaling/v1 keeps the fields of v2 in an annotation of its own",
    "FlowSchema": "nothing looks for a flow schema's priority level",
    **dict.fromkeys(["ResourceSlice", "EndpointSlice"], "a write of dropped fields alone does not raise a slice's generation"),
}


def excuse(request: Request, ours: Json, theirs: Json, had_other_versions: bool) -> str | None:
    """Takes the views of two answers that differ."""
    codes, message = (ours["code"], theirs["code"]), theirs["body"].get("message", "")
    if codes == (400, 500) and message.startswith(MISFIT) and names_the_same_faults(ours, message):
        return "an apply that does not fit the schema is 400, not 500"
    if "/scale?" in request.path and codes[1] == 500 and message.endswith("invalid group/version: autoscaling/v1"):
        return "the scale of a custom resource can be applied"
    if codes[1] == 500 and message.endswith("missing metadata in converted object"):
        return "an applier that gives up metadata and fields of another version does not get 500"
    causes = ours["body"].get("causes")
    if codes[1] in (200, 201) and causes and all(cause.endswith(LIST_FOR_TEXT) for cause in causes):
        return "a list is no string with a format"
    is_emptied = causes and all(cause.endswith(': "null"') for cause in causes)
    if codes == (422, 200) and is_emptied and "/shapes/" in request.path and request.media_type == APPLY and had_other_versions:
        return "an apply that empties a map is refused as within one version, although another version lacks the map"
    if codes == (200, 200):
        if ours["body"]["metadata"]["resourceVersion"] == "same":
            ours, theirs = timeless(ours), timeless(theirs)
        if ours == theirs:
            return "a write that changes nothing keeps the resourceVersion"
        if not entries(theirs) and without_entries(ours) == theirs:
            return "a malformed value in the part that a route ignores does not clear managedFields"
        is_converted_apply = "/movers/" in request.path and request.media_type == APPLY and had_other_versions
        if is_converted_apply and entries(ours) != entries(theirs) and includes(ours, theirs):
            return "an apply keeps a field of a list's item that is owned in another version than the item"
    ignored = "spec" if "/status?" in request.path else "status"
    if had_other_versions and differs_only_in_owners_of(ignored, ours, theirs):
        return "the part that a route ignores neither conflicts with nor costs an owner in another version"
    return None


def names_the_same_faults(ours: Json, message: str) -> bool:
    lines = message.split("): ", 1)[1].removeprefix("errors:\n").splitlines()
    named = {KEY.sub("", cause.split(": Field")[0]) for cause in ours["body"].get("causes", [])}
    return all(KEY.sub("", line).split(": ")[0].strip() in named for line in lines)


def timeless(view: Json) -> Json:
    view = copy.deepcopy(view)
    view["body"]["metadata"]["resourceVersion"] = None
    for entry in entries(view).values():
        del entry["time"]
    return view


def includes(whole: Json, part: Json) -> bool:
    """Whether the two differ only by fields that `part` lacks."""
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and includes(whole[key], value) for key, value in part.items())
    if isinstance(whole, list) and isinstance(part, list):
        return len(whole) == len(part) and all(map(includes, whole, part))
    return bool(whole == part)


def entries(view: Json) -> Json:
    return view["body"]["metadata"]["managedFields"]


def without_entries(view: Json) -> Json:
    view = copy.deepcopy(view)
    entries(view).clear()
    return view


def differs_only_in_owners_of(part: str, ours: Json, theirs: Json) -> bool:
    if theirs["code"] == 409:
        causes = theirs["body"].get("causes", [])
        others = [cause for cause in causes if not cause.startswith(f".{part}")]
        return others != causes and others == (ours["body"].get("causes") if ours["code"] == 409 else [])
    if (ours["code"], theirs["code"]) != (200, 200):
        return False
    ours, theirs = copy.deepcopy(ours), copy.deepcopy(theirs)
    for view in (ours, theirs):
        # The reference's loss of an owner is a write of its own.
        del view["body"]["metadata"]["resourceVersion"]
        for owner, entry in list(entries(view).items()):
            entry["fieldsV1"].pop(f"f:{part}", None)
            if not entry["fieldsV1"]:
                del entries(view)[owner]
    return bool(ours == theirs)


def excuse_builtin(request: Request, ours: Json, theirs: Json) -> str | None:
    """Takes the views of two answers about a built-in kind that differ in more than their wording."""
    for phrase, reason in UNCHECKED.items():
        fields = {message.partition(": ")[0] for message in theirs["wording"] if re.search(phrase, message)}
        others = [cause for cause in theirs.get("causes", []) if cause.partition(": ")[0] not in fields]
        if fields and others == [cause for cause in ours.get("causes", []) if cause.partition(": ")[0] not in fields]:
            return reason
    if "dryRun" in request.path and any("provided port is not in the valid range" in message for message in ours["wording"]):
        return "a dry run checks that a node port is in range"
    if "/services" in request.path and ours["code"] == 422 and any(ALLOCATION.search(message) for message in theirs["wording"]):
        return "a Service is validated before it gets its address and ports"
    if "/jobs" in request.path and [c for c in ours.get("causes", []) if not c.startswith("metadata.labels")] == theirs.get("causes"):
        return "a Job's name that is no label value is refused in its own labels too"
    if "/limitranges" in request.path and theirs["code"] == 201 and ours.get("causes") == ["metadata.name: FieldValueRequired"]:
        return "a LimitRange needs a name"
    if "body" not in ours or "body" not in theirs:
        return None
    ours, theirs = copy.deepcopy(ours["body"]), copy.deepcopy(theirs["body"])
    for body in (ours, theirs):
        match body["kind"]:
            case "HorizontalPodAutoscaler":
                annotations = body["metadata"].pop("annotations", {})
                body["annotations"] = {key: value for key, value in annotations.items() if not key.startswith("autoscaling.")}
            case "FlowSchema":
                body["conditions"] = [each for each in body["status"].pop("conditions", []) if each.get("type") != "Dangling"]
            case "ResourceSlice" | "EndpointSlice" if body is theirs and request.method != "POST" and ours["metadata"]["generation"] == 1:
                body["metadata"]["generation"] = 1
    return DIFFERENT_CONTENT.get(ours["kind"]) if ours == theirs else None
