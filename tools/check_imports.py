#!/usr/bin/env python3
"""Fails if a folder of src/ uses one that is not below it. Test code may use any.

Usage: tools/check_imports.py [SRC]
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the top down. Within a row, a folder may also use those to its right.
LAYERS = [
    ["cli"],
    ["testing"],
    ["server"],
    ["http"],
    ["controllers", "admin"],
    ["registry"],
    ["access", "webhook"],
    ["store"],
    ["lifecycle", "patch", "schema"],
    ["cel"],
    ["codec"],
    ["load"],
    ["meta"],
]
DEPTH = {folder: depth for depth, folder in enumerate(folder for row in LAYERS for folder in row)}
TEST_MODULES = {"fuzz", "tests"}
INLINE_TESTS = re.compile(r"^#\[cfg\(test\)\]\n(pub\(\w+\) )?mod \w+ \{$.*?^\}$", re.MULTILINE | re.DOTALL)
COMMENT = re.compile(r"^ *//.*$", re.MULTILINE)


def first_names(path: str) -> Iterator[str]:
    """The first name of the path that the text begins with, or of each path in a group such as `{a::b, c}`."""
    nesting, previous = 0, ","
    for match in re.finditer(r"\w+|\S", path):
        token = match[0]
        nesting += {"{": 1, "}": -1}.get(token, 0)
        if nesting <= 1 and previous in "{," and token.isidentifier():
            yield token
        if nesting == 0:
            return
        previous = token


def used_folders(text: str, module_depth: int) -> Iterator[tuple[int, str]]:
    """Each folder that a file names from the crate's root, with the line."""
    for root in re.finditer(rf"\bcrate::|(?<!:)\b(super::){{{module_depth}}}", text):
        for name in first_names(text[root.end() :]):
            # The types at the root are the public ones of server/.
            yield text.count("\n", 0, root.start()) + 1, "server" if name[0].isupper() else name


def faults(source: Path) -> Iterator[str]:
    for file in sorted(source.glob("*/**/*.rs")):
        module = [part for part in file.relative_to(source).with_suffix("").parts if part != "mod"]
        if TEST_MODULES.intersection(module):
            continue
        own = module[0]
        if own not in DEPTH:
            yield f"{file}: {own}/ has no row in {__file__}"
            continue
        text = COMMENT.sub("", file.read_text(encoding="utf-8"))
        text = INLINE_TESTS.sub(lambda tests: "\n" * tests[0].count("\n"), text)
        for line, used in used_folders(text, len(module)):
            if DEPTH.get(used, -1) < DEPTH[own]:
                yield f"{file}:{line}: {own}/ must not use {used}/"


if __name__ == "__main__":
    source = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "src"
    sys.exit("\n".join(faults(source)) or 0)
