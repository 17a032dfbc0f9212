#!/usr/bin/env python3
"""Builds the release archive for this machine, on Linux a container image too, and their checksums."""

import argparse
import gzip
import hashlib
import io
import json
import os
import platform
import re
import shutil
import ssl
import subprocess
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
IS_LINUX = platform.system() == "Linux"
C_LIBRARY = re.compile(r"(libc|libm|libdl|libpthread|librt)\.so|ld-")
COMPLETIONS = {
    "bash": "share/bash-completion/completions/crdlite",
    "zsh": "share/zsh/site-functions/_crdlite",
    "fish": "share/fish/vendor_completions.d/crdlite.fish",
}
# The name that images without a shell commonly give their user.
USER_ID = 65532
OCI_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def output(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def build() -> Path:
    target = Path(json.loads(output("cargo", "metadata", "--no-deps", "--format-version=1"))["target_directory"])
    flags = []
    if IS_LINUX:
        # Rust asks for GCC's shared unwinder. This stand-in links the static one, so only the C library is needed.
        stand_in = target / "static-unwinder"
        stand_in.mkdir(parents=True, exist_ok=True)
        (stand_in / "libgcc_s.so").write_text("INPUT(-lgcc_eh -lgcc)\n")
        flags = ["-L", str(stand_in)]
    output("cargo", "rustc", "--locked", "--release", "--bin", "crdlite", "--", *flags)
    binary = target / "release/crdlite"
    others = [library.name for library in libraries(binary) if not C_LIBRARY.match(library.name)]
    if others:
        raise SystemExit(f"the binary needs more than the C library: {others}")
    return binary


def libraries(binary: Path) -> list[Path]:
    return [Path(path) for path in re.findall(r"(/\S+) \(0x", output("ldd", binary))] if IS_LINUX else []


def lay_out(folder: Path, binary: Path) -> None:
    (folder / "bin").mkdir(parents=True)
    shutil.copy(binary, folder / "bin/crdlite")
    (folder / "bin/kubectl-crdlite").symlink_to("crdlite")
    (folder / "envtest").mkdir()
    for program in ["etcd", "kube-apiserver"]:
        (folder / "envtest" / program).symlink_to("../bin/crdlite")
    for shell, place in COMPLETIONS.items():
        (folder / place).parent.mkdir(parents=True)
        (folder / place).write_text(output(binary, "completion", shell))
    output(binary, "man", folder / "share/man/man1")
    for name in ["docs", "deploy", "examples/widgets"]:
        shutil.copytree(ROOT / name, folder / name)
    for name in ["README.md", "LICENSE"]:
        shutil.copy(ROOT / name, folder)


def pack(folder: Path) -> bytes:
    """A tar of what is in the folder. It has no times and no names of users, so equal files give equal bytes."""

    def normalise(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid = entry.gid = USER_ID if entry.name == "data" else 0
        entry.uname = entry.gname = ""
        entry.mtime = int(os.environ.get("SOURCE_DATE_EPOCH", "0"))
        entry.mode = 0o1777 if entry.name == "tmp" else 0o755 if entry.mode & 0o100 else 0o644
        return entry

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=normalise)
    return packed.getvalue()


def root_file_system(folder: Path, binary: Path) -> bytes:
    files = {"usr/local/bin/crdlite": binary} | {str(path)[1:]: path for path in libraries(binary)}
    # For issuers, webhooks and databases that have a public authority.
    if authorities := ssl.get_default_verify_paths().cafile:
        files["etc/ssl/certs/ca-certificates.crt"] = Path(authorities)
    for place, source in files.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder / place)
    for name in ["data", "tmp", "etc"]:
        (folder / name).mkdir(exist_ok=True)
    (folder / "etc/passwd").write_text(f"crdlite:x:{USER_ID}:{USER_ID}::/data:/nonexistent\n")
    return pack(folder)


def image(folder: Path, layer: bytes, version: str) -> bytes:
    """An OCI image layout, with the manifest that `docker load` reads."""
    (folder / "blobs/sha256").mkdir(parents=True)

    def blob(kind: str, content: bytes) -> dict[str, str | int]:
        digest = hashlib.sha256(content).hexdigest()
        (folder / "blobs/sha256" / digest).write_bytes(content)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    def path_of(descriptor: dict[str, str | int]) -> str:
        return "blobs/" + str(descriptor["digest"]).replace(":", "/")

    settings = {
        "os": "linux",
        "architecture": OCI_ARCHITECTURES.get(platform.machine(), platform.machine()),
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
        "config": {
            "User": f"{USER_ID}:{USER_ID}",
            "Entrypoint": ["/usr/local/bin/crdlite"],
            "Cmd": ["serve"],
            "Env": ["PATH=/usr/local/bin", "CRDLITE_LISTEN=0.0.0.0:7443"],
            "WorkingDir": "/data",
            "Volumes": {"/data": {}},
            "ExposedPorts": {"7443/tcp": {}},
        },
    }
    config = blob("config.v1+json", json.dumps(settings).encode())
    files = blob("layer.v1.tar+gzip", gzip.compress(layer, 6, mtime=0))
    manifest = blob("manifest.v1+json", json.dumps({"schemaVersion": 2, "config": config, "layers": [files]}).encode())
    tag = {"annotations": {"org.opencontainers.image.ref.name": version}}
    documents = {
        "oci-layout": {"imageLayoutVersion": "1.0.0"},
        "index.json": {"schemaVersion": 2, "manifests": [{**manifest, **tag}]},
        "manifest.json": [{"Config": path_of(config), "RepoTags": [f"crdlite:{version}"], "Layers": [path_of(files)]}],
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    return pack(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the files go")
    parser.add_argument("--binary", type=Path, help="pack this binary, and build none")
    options = parser.parse_args()
    binary = options.binary.resolve() if options.binary else build()
    version = output(binary, "--version").split()[1]
    name = f"crdlite-{version}-{platform.system().lower()}-{platform.machine()}"
    with tempfile.TemporaryDirectory() as scratch_name:
        scratch = Path(scratch_name)
        lay_out(scratch / "archive" / name, binary)
        results = {f"{name}.tar.gz": gzip.compress(pack(scratch / "archive"), 6, mtime=0)}
        if IS_LINUX:
            layer = root_file_system(scratch / "root", binary)
            results[f"{name}.image.tar"] = image(scratch / "image", layer, version)
    sums = "".join(f"{hashlib.sha256(content).hexdigest()}  {file}\n" for file, content in results.items())
    options.folder.mkdir(parents=True, exist_ok=True)
    for file, content in {**results, "SHA256SUMS": sums.encode()}.items():
        (options.folder / file).write_bytes(content)
        print(options.folder / file)


if __name__ == "__main__":
    main()
