#!/usr/bin/env python3
"""Runs the walk-through of the README, or of the named page, and compares the output.

`crdlite` and `kubectl` must be on PATH.
In an expected output `...` stands for any text, and `> ` continues a command.
Each address on loopback gets a free port.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = sys.argv[1] if sys.argv[1:] else "README.md"
ADDRESS = re.compile(r"127\.0\.0\.1:\d+")


def steps() -> list[tuple[str, str]]:
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / PAGE).read_text(), re.DOTALL)
    found = re.findall(r"^\$ (.*(?:\n> .*)*)\n((?:(?!\$ ).*\n)*)", "".join(blocks), re.MULTILINE)
    return [(command.replace("\n> ", "\n"), expected) for command, expected in found]


def main() -> None:
    assert steps(), f"{PAGE} has no walk-through"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "examples").symlink_to(ROOT / "examples")
        environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": os.devnull}
        assignments, address = "", ""
        for command, expected in steps():
            print("$", command)
            if command.endswith("&"):
                words = shlex.split(ADDRESS.sub("127.0.0.1:0", command[:-1]))
                server = subprocess.Popen(
                    words,
                    cwd=folder,
                    env={**environment, "CRDLITE_LISTEN": "127.0.0.1:0"},
                    stdout=subprocess.PIPE,
                    text=True,
                )
                stack.enter_context(server)
                stack.callback(server.terminate)
                assert server.stdout is not None
                address = ADDRESS.findall(server.stdout.readline())[0]
            elif re.match(r"(export )?\w+=(\S+|\$\(.*\))$|\w+\(\) ", command):
                assignments += ADDRESS.sub(address, command) + "\n"
            else:
                output = subprocess.run(
                    ["sh", "-c", assignments + ADDRESS.sub(address, command)],
                    cwd=folder,
                    env=environment,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                    timeout=60,
                    check=False,
                ).stdout.strip()
                pattern = ".*".join(map(re.escape, expected.strip().split("...")))
                if not re.fullmatch(pattern, output, re.DOTALL):
                    sys.exit(f"{PAGE} says:\n{expected}but the output is:\n{output}")


if __name__ == "__main__":
    main()
