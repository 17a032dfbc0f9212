"""For generated graphs of owners, `preview` says what Kubernetes then does. CRDLITE_SEED picks other graphs."""

import json
import os
import random

from reference import HOLD, NAMESPACES, invented_owner, path_of, until

KINDS = ["ConfigMap", "Secret", "Role", "Widget"]
DELETIONS = ["background", "foreground", "foreground", "orphan", "namespace"]
GRAPHS = 30


class Graph:
    """Objects in a namespace of their own. Shapes on which Kubernetes' workers race one another are left out."""

    def __init__(self, reference, seed):
        self.reference = reference
        self.namespace = reference.namespace(f"graph-{seed}")
        self.deletion = DELETIONS[seed % len(DELETIONS)]
        chance = random.Random(seed)
        in_foreground = self.deletion == "foreground"
        keeper = reference.make("ConfigMap", self.namespace, "keeper")
        parents = [None] + [chance.randrange(number) for number in range(1, chance.randint(4, 10))]
        made, held = [], set()
        for number, parent in enumerate(parents):
            owners = []
            if parent is not None:
                # An owner that a finalizer keeps may stop waiting before a dependent that does not block is seen.
                blocks = chance.random() < 0.6 or (in_foreground and (number in parents or parent in held))
                owners.append(made[parent] | {"blockOwnerDeletion": blocks})
                extra = chance.random()
                if extra < 0.15:
                    owners.append(keeper)
                elif extra < 0.25 and not in_foreground:
                    owners.append(invented_owner())
                elif extra < 0.5 and not in_foreground and (other := chance.randrange(number)) != parent:
                    owners.append(made[other])
            finalizers = [HOLD] if chance.random() < 0.3 else []
            if finalizers:
                held.add(number)
            made.append(reference.make(chance.choice(KINDS), self.namespace, f"o-{number}", owners, finalizers))
        self.root = made[0]
        if chance.random() < 0.4:
            ring = {"metadata": {"ownerReferences": [made[-1]]}}
            reference("PATCH", path_of(self.root["kind"], self.namespace, "o-0"), ring)
        self.before = self.objects()

    def objects(self):
        lists = (self.reference("GET", path_of(kind, self.namespace))["items"] for kind in KINDS)
        return {
            each["metadata"]["name"]: each["metadata"] | {"kind": kind}
            for kind, items in zip(KINDS, lists, strict=True)
            for each in items
        }

    def preview_and_delete(self):
        if self.deletion == "namespace":
            target, path = f"ns/{self.namespace}", f"{NAMESPACES}/{self.namespace}"
        else:
            kind = self.root["kind"]
            target = f"{kind}/o-0 -n {self.namespace} --cascade {self.deletion}"
            path = f"{path_of(kind, self.namespace, 'o-0')}?propagationPolicy={self.deletion.title()}"
        preview = json.loads(self.reference.output(f"crdlite preview {target} -o json"))
        assert "unread" not in preview and not preview["incomplete"]
        self.effects = {each["name"]: effect for effect in preview["effects"] for each in effect["objects"]}
        self.reference("DELETE", path)

    def foretold(self, after_waiting):
        fates = dict.fromkeys(self.before, "Untouched")
        for name, effect in self.effects.items():
            if name in fates and (after_waiting or not effect["later"]):
                waits = effect["outcome"] == "Waiting"
                fates[name] = ("Removed" if after_waiting else sorted(effect["finalizers"])) if waits else effect["outcome"]
        return fates

    def happened(self, after_waiting):
        now = self.objects()
        fates = dict.fromkeys(self.before, "Removed")
        for name, metadata in now.items():
            owners = metadata.get("ownerReferences", [])
            if "deletionTimestamp" in metadata:
                fates[name] = sorted(metadata["finalizers"])
                if after_waiting and HOLD in metadata["finalizers"]:
                    self.let_go(metadata)
            elif len(owners) == len(self.before[name].get("ownerReferences", [])):
                fates[name] = "Untouched"
            else:
                fates[name] = "Kept" if owners else "Orphaned"
        return fates

    def let_go(self, metadata):
        """As the finalizer's controller would. After a conflict, the next look tries again."""
        kept = [name for name in metadata["finalizers"] if name != HOLD]
        patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": kept}}
        self.reference.send("PATCH", path_of(metadata["kind"], self.namespace, metadata["name"]), patch)

    def agrees(self, after_waiting):
        happened = self.happened(after_waiting)
        foretold = self.foretold(after_waiting)
        if not after_waiting:
            # An effect gives an object's last fate, so one that is removed later may have lost an owner by now.
            later = [name for name, effect in self.effects.items() if effect["later"]]
            happened |= {name: "Untouched" for name in later if happened.get(name) in ("Kept", "Orphaned")}
        self.report = f"{self.namespace}, {self.deletion}: foretold {foretold}, but {happened} of {self.before}"
        return happened == foretold


def test_preview_matches_what_kubernetes_does(reference):
    first = int(os.environ.get("CRDLITE_SEED", "0"))
    graphs = [Graph(reference, seed) for seed in range(first, first + GRAPHS)]
    reference.wait_for_collector(*KINDS)
    for graph in graphs:
        graph.preview_and_delete()
    outcomes = {effect["outcome"] for graph in graphs for effect in graph.effects.values()}
    assert outcomes == {"Removed", "Waiting", "Orphaned", "Kept"}
    for after_waiting in False, True:
        for graph in graphs:
            until(lambda g=graph, a=after_waiting: g.agrees(a), lambda g=graph: g.report)
        # Nothing more happens.
        reference.wait_for_collector(*KINDS)
        for graph in graphs:
            assert graph.agrees(after_waiting), graph.report
