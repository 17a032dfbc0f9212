#!/usr/bin/env python3
"""Compare crdlite, which runs a CRD's conversion rules itself, with a kube-apiserver that asks `crdlite conversion-webhook`.

Both servers must be on loopback and disposable. It needs $CRDLITE_BIN, and openssl on the PATH.
Exits with 1 if any answer differs.
"""

import argparse
import base64
import copy
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from compare import Pair
from servers import (
    APPLY,
    DEFINITIONS,
    MERGE,
    Json,
    Kind,
    Request,
    Server,
    documents,
    kinds_of,
)
from values import Generator

WRITES = 10
KEPT = "lifecycle.crdlite/kept"


def definition(storage: str) -> Json:
    crd = documents(Path(__file__).with_suffix(".yaml"))[0]
    crd["spec"]["group"] = f"{storage}.conversion.example.com"
    crd["metadata"]["name"] = f"shapes.{crd['spec']['group']}"
    for version in crd["spec"]["versions"]:
        version |= {"served": True, "storage": version["name"] == storage}
    return crd


@contextmanager
def webhook(definitions: list[Json]) -> Iterator[Json]:
    """Gives `spec.conversion`."""
    with tempfile.TemporaryDirectory() as folder:
        certificate, key, crds = (Path(folder, name) for name in ("hook.crt", "hook.key", "crds.json"))
        crds.write_text("\n".join(map(json.dumps, definitions)))
        flags = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=hook", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(["openssl", "req", *flags, "-out", certificate, "-keyout", key], check=True, capture_output=True)
        tls = ["--tls-cert-file", str(certificate), "--tls-key-file", str(key)]
        command = [os.environ["CRDLITE_BIN"], "conversion-webhook", "-f", str(crds), "--listen", "127.0.0.1:0", *tls]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout is not None
                url = process.stdout.readline().split()[-1]
                config = {"url": url, "caBundle": base64.b64encode(certificate.read_bytes()).decode()}
                yield {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": config}}
            finally:
                process.terminate()


def install(server: Server, crd: Json) -> None:
    if not (answer := server.send(Request("POST", DEFINITIONS, crd))).accepted:
        raise SystemExit(f"{server.kubeconfig}: {answer.body['message']}")
    server.wait_until_served(kinds_of(crd)[0])


def next_request(random: Random, kind: Kind, name: str, live: Json) -> Request:
    """A write in one version. `live` is the object as that version shows it."""
    generator, collection = Generator(random), kind.collection("default")
    verb = random.choice(["replace", "replace", "patch", "apply"] if live else ["create", "apply"])
    route, part = ("/status", "status") if live and random.random() < 0.2 else ("", "spec")
    resource = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}}
    if verb == "replace":
        resource |= {key: copy.deepcopy(live[key]) for key in ("spec", "status") if key in live}
        resource["metadata"]["annotations"] = live["metadata"].get("annotations", {})
    if part in resource:
        generator.vary(resource, kind.schema)
    else:
        resource[part] = generator.value(kind.schema["properties"][part])
    path = f"{collection}/{name}{route}?fieldManager={verb}-{kind.version['name']}"
    return {
        "create": Request("POST", collection, resource),
        "replace": Request("PUT", path, resource),
        "patch": Request("PATCH", path, resource, MERGE),
        "apply": Request("PATCH", path + random.choice(["", "&force=true"]), resource, APPLY),
    }[verb]


def episode(pair: Pair, kinds: list[Kind], seed: str, name: str) -> int:
    """Writes one object again and again, and reads it in every version. Gives how many reads showed kept values."""
    random, kept = Random(seed), 0
    views: dict[str, Json] = {}
    for step in range(WRITES):
        kind = random.choice(kinds)
        request = next_request(random, kind, name, views.get(kind.api_version))
        if not (answer := pair.send(request, f"episode {seed}, step {step}")):
            break
        for reader in kinds if answer.accepted else ():
            read = pair.send(Request("GET", f"{reader.collection('default')}/{name}"), f"episode {seed}, read {step}")
            if not read:
                return kept
            views[reader.api_version] = read.body
            kept += KEPT in read.body["metadata"].get("annotations", {})
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("corpus", help="not used")
    parser.add_argument("--episodes", type=int, default=60)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--episode", type=int, help="run only this one, and show its requests")
    options = parser.parse_args()
    pair = Pair(Server(options.ours), Server(options.reference), verbose=options.episode is not None)
    definitions = [definition(storage) for storage in ("v1", "v2", "v3")]
    with webhook(definitions) as conversion:
        for crd in definitions:
            install(pair.ours, crd)
            install(pair.reference, crd | {"spec": crd["spec"] | {"conversion": conversion}})
        kept = 0
        for number in range(options.episodes) if options.episode is None else [options.episode]:
            kinds = kinds_of(definitions[number % len(definitions)])
            kept += episode(pair, kinds, f"{options.seed}/{number}", f"shape-{secrets.token_hex(4)}")
    print(f"writes by answer: {dict(pair.verdicts)}; reads with kept values: {kept}; differences: {pair.differences}")
    for reason, count in pair.excused.items():
        print(f"  {count} deliberate: {reason}")
    sys.exit(bool(pair.differences) or not kept)


if __name__ == "__main__":
    main()
