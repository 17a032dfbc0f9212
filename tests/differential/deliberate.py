"""The differences that docs/compatibility.md lists. Each excuses only what it explains."""

import copy
import re

from servers import APPLY, Json, Request

MISFIT = "failed to create typed patch object"
LIST_FOR_TEXT = 'must be of type string: "array"'
# The servers spell a key of the wrong type differently.
KEY = re.compile(r"\[[^.]*=.*?\]+")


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
