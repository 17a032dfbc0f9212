"""The same AuthenticationConfiguration and the same tokens, on kube-apiserver and on crdlite."""

import base64
import contextlib
import hashlib
import hmac
import http.server
import json
import os
import socket
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.request

ABSENT = object()


def encode(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def openssl(folder, words, data=None):
    return subprocess.run(["openssl", *words.split()], cwd=folder, input=data, capture_output=True, check=True).stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def serve_issuers(stack, folder):
    """Every path on the server is an issuer, and all have the key `signer.key`."""
    modulus = bytes.fromhex(openssl(folder, "rsa -in signer.key -noout -modulus").decode().split("=")[1])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = {"keys": [{"kty": "RSA", "kid": "one", "use": "sig", "n": encode(modulus), "e": "AQAB"}]}
            if self.path != "/keys":
                body = {"issuer": url + self.path.split("/.well-known")[0], "jwks_uri": url + "/keys"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())
            self.wfile.flush()
            with contextlib.suppress(OSError):
                self.connection.unwrap()

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    url = f"https://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever).start()
    stack.callback(server.shutdown)
    return url


def configuration(url, authority):
    def issuer(path):
        audiences = {"audiences": ["one", "two"], "audienceMatchPolicy": "MatchAny"}
        return {"url": url + path, "certificateAuthority": authority, **audiences}

    by_claims = {
        "issuer": issuer("/claims"),
        "claimValidationRules": [{"claim": "hd", "requiredValue": "example.com"}],
        "claimMappings": {
            "username": {"claim": "email", "prefix": "sso:"},
            "groups": {"claim": "groups", "prefix": "sso:"},
            "uid": {"claim": "sub"},
        },
    }
    by_expressions = {
        "issuer": issuer("/expressions"),
        "claimValidationRules": [{"expression": "claims.exp - claims.iat <= 7200", "message": "too long"}],
        "claimMappings": {
            "username": {"expression": "claims.sub.lowerAscii()"},
            "groups": {"expression": "claims.?groups.orValue([])"},
            "uid": {"expression": "claims.hd"},
            "extra": [{"key": "example.com/roles", "valueExpression": "claims.?roles.orValue('')"}],
        },
        "userValidationRules": [{"expression": "user.groups.all(g, !g.startsWith('system:'))", "message": "reserved"}],
    }
    kind = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration"}
    return json.dumps({**kind, "jwt": [by_claims, by_expressions]})


def tokens(folder, url):
    now = int(time.time())
    usual = {"aud": "one", "sub": "Ann", "email": "ann@example.com", "hd": "example.com", "iat": now, "exp": now + 3600}
    changes = [
        *({}, {"jti": "j"}, {"aud": ["else", "two"]}, {"aud": "else"}, {"aud": []}, {"aud": ABSENT}),
        *({"exp": now - 5}, {"exp": ABSENT}, {"exp": now + 9000}, {"nbf": now + 55}, {"nbf": now + 280}),
        *({"email_verified": False}, {"email_verified": True}, {"email_verified": "true"}, {"email": ABSENT}),
        *({"groups": "dev"}, {"groups": ["dev", "ops"]}, {"groups": ["system:masters"]}, {"groups": [1]}),
        *({"hd": "else"}, {"hd": ABSENT}, {"sub": ABSENT}, {"sub": 7}, {"roles": ["a", "b"]}, {"roles": "a"}),
        *({"iss": url + "/unknown"}, {"alg": "RS512"}, {"alg": "PS256"}, {"alg": "HS256"}, {"alg": "none"}),
        *({"kid": "other"}, {"kid": ABSENT}, {"key": "tls.key"}),
    ]
    for path in ["/claims", "/expressions"]:
        for change in changes:
            claims = {"iss": url + path, "alg": "RS256", "kid": "one", **usual, **change}
            claims = {name: value for name, value in claims.items() if value is not ABSENT}
            header = {name: claims.pop(name) for name in ["alg", "kid"] if name in claims}
            key = claims.pop("key", "signer.key")
            signed = ".".join(encode(json.dumps(part).encode()) for part in [header, claims]).encode()
            if header["alg"] == "none":
                signature = b""
            elif header["alg"] == "HS256":
                public = openssl(folder, "rsa -in signer.key -pubout")
                signature = hmac.digest(public, signed, hashlib.sha256)
            else:
                pss = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest" * (header["alg"][0] == "P")
                signature = openssl(folder, f"dgst -sha{header['alg'][2:]} -sign {key} {pss}", signed)
            yield f"{path} {change}", f"{signed.decode()}.{encode(signature)}"


def who(folder, port, token):
    """The user, or None for a 401."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    request = urllib.request.Request(
        f"https://127.0.0.1:{port}/apis/authentication.k8s.io/v1/selfsubjectreviews",
        json.dumps(review).encode(),
        {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
    )
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=folder / "tls.crt"))
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(request, timeout=60) as answer:
            return json.load(answer)["status"]["userInfo"]
    except urllib.error.HTTPError as refusal:
        if refusal.code != 401:
            raise
        return None


def test_both_servers_take_the_same_tokens_for_the_same_users(tmp_path):
    certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    openssl(tmp_path, f"{certificate} -keyout tls.key -out tls.crt")
    openssl(tmp_path, "genrsa -out signer.key 2048")
    ours, theirs, etcd, peer = (free_port() for _ in range(4))
    shared = "--authentication-config sign-in.json --tls-cert-file tls.crt --tls-private-key-file tls.key"
    commands = [
        f"{os.environ['CRDLITE_BIN']} serve --listen 127.0.0.1:{ours} {shared}",
        f"""etcd --listen-client-urls http://127.0.0.1:{etcd} --advertise-client-urls http://127.0.0.1:{etcd}
            --listen-peer-urls http://127.0.0.1:{peer} --unsafe-no-fsync""",
        f"""kube-apiserver --etcd-servers http://127.0.0.1:{etcd} --bind-address 127.0.0.1 --secure-port {theirs}
            --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24
            --service-account-issuer https://127.0.0.1 --service-account-key-file tls.crt
            --service-account-signing-key-file tls.key {shared}""",
    ]
    with contextlib.ExitStack() as stack:
        url = serve_issuers(stack, tmp_path)
        (tmp_path / "sign-in.json").write_text(configuration(url, (tmp_path / "tls.crt").read_text()))
        log = stack.enter_context((tmp_path / "servers.log").open("w"))
        for command in commands:
            environment = {"PATH": os.environ["PATH"]}
            server = subprocess.Popen(command.split(), cwd=tmp_path, env=environment, stdout=log, stderr=log)
            stack.callback(stack.enter_context(server).kill)
        cases = dict(tokens(tmp_path, url))
        deadline = time.monotonic() + 120
        for port in [ours, theirs]:
            for good in [cases["/claims {}"], cases["/expressions {}"]]:
                while True:
                    with contextlib.suppress(OSError):
                        if who(tmp_path, port, good):
                            break
                    assert time.monotonic() < deadline, (tmp_path / "servers.log").read_text()[-3000:]
                    time.sleep(0.2)
        answers = {port: {name: who(tmp_path, port, token) for name, token in cases.items()} for port in [ours, theirs]}
    assert answers[ours] == answers[theirs]
    assert 20 < sum(user is None for user in answers[theirs].values()) < len(cases) - 20
