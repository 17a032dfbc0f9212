#!/usr/bin/env python3
"""Compare crdlite with a real kube-apiserver, on a corpus's examples, generated custom resources and built-in kinds.

Both servers must be on loopback, disposable, and without a garbage collector, because the
generated owner references name no real owners. It needs kubectl and openssl on the PATH.
Exits with 1 if any answer differs.
"""

import argparse
import itertools
import json
import secrets
import sys
from collections.abc import Iterable
from pathlib import Path
from random import Random

import hook
from compare import Pair, first_difference
from deliberate import excuse_builtin
from episodes import Episode
from kinds import CASES, KindEpisode
from servers import APPLY, DEFINITIONS, Json, Kind, Request, Server, documents, kinds_of


def install(pair: Pair, definitions: list[Json]) -> None:
    """With kubectl, after which both servers must hold the same specs."""
    servers = (pair.ours, pair.reference)
    for server in servers:
        if (applied := server.kubectl_apply(definitions)).returncode:
            raise SystemExit(f"{server.kubeconfig}: {applied.stderr}")
    for definition in definitions:
        path = f"{DEFINITIONS}/{definition['metadata']['name']}"
        for server in servers:
            server.wait_until_served(kinds_of(definition)[0])
        ours, theirs = (server.send(Request("GET", path)).body["spec"] for server in servers)
        if difference := first_difference(ours, theirs):
            pair.differ(path, difference)


def send_examples(pair: Pair, corpus: Path, kinds: list[Kind], namespace: str) -> None:
    """Each example is created leniently, created strictly, applied, and applied by kubectl, under names of its own."""
    by_type = {(kind.api_version, kind.name): kind for kind in kinds}
    paths = sorted([*corpus.glob("*/examples/*"), *corpus.glob("*/refused/*")])
    for_kubectl = {}
    examples = [(path, example) for path in paths for example in documents(path)]
    for number, (path, example) in enumerate(examples):
        kind = by_type.get((example["apiVersion"], example["kind"]))
        # Some refused examples name a version that nobody serves.
        unserved = f"/apis/{example['apiVersion']}/namespaces/{namespace}/{example['kind'].lower()}s"
        collection = kind.collection(namespace) if kind else unserved
        for way in ("warn", "strict", "apply", "kubectl"):
            name = f"{namespace}-{number}-{way}"
            body = example | {"metadata": example.get("metadata", {}) | {"name": name, "namespace": namespace}}
            request = Request("POST", f"{collection}?fieldValidation={way.title()}", body)
            if way == "kubectl":
                for_kubectl[f"{collection}/{name}"] = body
                continue
            if way == "apply":
                request = Request("PATCH", f"{collection}/{name}?fieldManager=one", body, APPLY)
            answer = pair.send(request, str(path))
            if answer and answer.accepted:
                pair.send(Request("GET", f"{collection}/{name}"), str(path))
    ours, theirs = (server.kubectl_apply([*for_kubectl.values()]) for server in (pair.ours, pair.reference))
    if not theirs.stdout:
        raise SystemExit(f"kubectl applied no example: {theirs.stderr}")
    if difference := first_difference(ours.stdout.split(), theirs.stdout.split()):
        pair.differ(f"kubectl apply --server-side, which said: {ours.stderr}", difference)
    for stored in for_kubectl:
        pair.send(Request("GET", stored), "applied by kubectl")
    print(f"kubectl applied {len(ours.stdout.split())} of {len(for_kubectl)} examples")


def compare_builtins(pair: Pair, seed: str, numbers: Iterable[int], requests: int) -> None:
    """A difference in wording alone is counted, and shown only for a single episode."""
    misworded = 0
    for number in numbers:
        if pair.verdicts.total() >= requests:
            break
        episode = KindEpisode(seed, number)
        writes = list(episode.writes())
        for write, ours, theirs in zip(writes, episode.play(pair.ours, writes), episode.play(pair.reference, writes), strict=True):
            request = write.request
            pair.verdicts[theirs["code"]] += request.method != "GET"
            context = f"built-in episode {number}, {write.damaged}: {request.method} {request.path} {json.dumps(request.body)[:2000]}"
            if not (difference := first_difference(ours | {"wording": []}, theirs | {"wording": []})):
                misworded += ours != theirs
                if pair.verbose and ours != theirs:
                    print(f"{context}\n  {first_difference(ours, theirs)}")
                continue
            if reason := excuse_builtin(request, ours, theirs):
                pair.excused[reason] += 1
            else:
                pair.differ(context, difference)
            # After a stored write that differs, all else would differ too.
            if "dryRun" not in request.path and (not reason or ours["code"] != theirs["code"]):
                break
    report(pair, f"built-in kinds, seed {seed}")
    print(f"  {misworded} more differ in wording or warnings alone")


def report(pair: Pair, subject: str) -> None:
    verdicts = ", ".join(f"{count} x {code}" for code, count in sorted(pair.verdicts.items()))
    print(f"{subject}: {pair.verdicts.total()} writes ({verdicts}), {pair.differences} differences so far")
    for excuse, count in pair.excused.items():
        print(f"  deliberate, {count} times: {excuse}")
    pair.verdicts.clear()
    pair.excused.clear()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crdlite", type=Path, help="crdlite's kubeconfig")
    parser.add_argument("reference", type=Path, help="kube-apiserver's kubeconfig")
    parser.add_argument("corpus", type=Path, help="a folder of PROJECT/{crds,examples,refused}/*.yaml")
    parser.add_argument("--requests", type=int, default=20_000, help="how many writes of custom resources to send")
    parser.add_argument("--builtins", type=int, default=20_000, help="how many writes of built-in kinds to send")
    parser.add_argument("--builtin-episode", type=int, help="repeat only this episode of built-in kinds, and show its wording too")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--episode", type=int, help="repeat only this episode of the seed, and show the reference's answers")
    options = parser.parse_args()

    pair = Pair(Server(options.crdlite), Server(options.reference), verbose=options.episode is not None)
    if options.builtin_episode is not None:
        pair.verbose = True
        compare_builtins(pair, options.seed, [options.builtin_episode], sys.maxsize)
    elif options.episode is None:
        compare_builtins(pair, options.seed, itertools.count(-len(CASES)), options.builtins)
    if options.builtin_episode is not None or not options.requests:
        return 1 if pair.differences else 0

    published = [document for path in sorted(options.corpus.glob("*/crds/*")) for document in documents(path)]
    if not published:
        raise SystemExit(f"{options.corpus} holds no CRDs")
    sampler = documents(Path(__file__).with_name("sampler.yaml"))
    sampler[-1]["spec"]["conversion"]["webhook"]["clientConfig"] = hook.serve()
    install(pair, published + sampler)
    namespace = f"run-{secrets.token_hex(4)}"
    for server in (pair.ours, pair.reference):
        server.send(Request("POST", "/api/v1/namespaces", {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}))

    def play(number: int) -> None:
        seed = f"{options.seed}/{number}"
        definition = Random(seed).choice(published + sampler * 6)
        Episode(seed, kinds_of(definition), namespace, f"{namespace}-{number}").run(pair, f"episode {number}")

    if options.episode is None:
        send_examples(pair, options.corpus, [kind for each in published for kind in kinds_of(each)], namespace)
        report(pair, "examples")
        number = 0
        while pair.verdicts.total() < options.requests:
            play(number)
            number += 1
    else:
        play(options.episode)
    report(pair, f"seed {options.seed}")
    return 1 if pair.differences else 0


if __name__ == "__main__":
    sys.exit(main())
