"""Read the reflection data of a 64-bit little-endian Go program: its structs, fields and tags."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

# Every type descriptor starts with a header of this size; what its kind adds follows.
HEADER = 48
STRUCT_EXTRA = 32
FIELD_SIZE = 24
HAS_PACKAGE, HAS_STAR = 1, 2
NAME_HAS_TAG, NAME_IS_EMBEDDED = 2, 8


class Kind(IntEnum):
    BOOL = 1
    INT32 = 5
    INT64 = 6
    UINT8 = 8
    FLOAT64 = 14
    MAP = 21
    POINTER = 22
    SLICE = 23
    STRING = 24
    STRUCT = 25


class Program:
    def __init__(self, path: Path) -> None:
        self.data = path.read_bytes()
        sections = dict(self._sections())
        links = next(name for name in sections if name.endswith(".typelink"))
        self.base, offset, _ = sections[links.removesuffix(".typelink") or ".rodata"]
        self.shift = self.base - offset
        _, offset, size = sections[links]
        self.links = struct.unpack_from(f"<{size // 4}i", self.data, offset)

    def _sections(self) -> Iterator[tuple[str, tuple[int, int, int]]]:
        table, entry_size, count, names = struct.unpack_from("<40xQ10xHHH", self.data)
        rows = [struct.unpack_from("<I12xQQQ", self.data, table + i * entry_size) for i in range(count)]
        for name, address, offset, size in rows:
            start = rows[names][2] + name
            yield self.data[start : self.data.index(0, start)].decode(), (address, offset, size)

    def number(self, layout: str, address: int) -> int:
        return int(struct.unpack_from(layout, self.data, address - self.shift)[0])

    def text(self, address: int) -> tuple[str, int]:
        """A string that starts with its length as a varint, and the address after it."""
        length = bits = 0
        while True:
            byte = self.number("B", address)
            address, length, bits = address + 1, length | (byte & 0x7F) << bits, bits + 7
            if byte < 0x80:
                start = address - self.shift
                return self.data[start : start + length].decode(), address + length

    def structs(self) -> dict[str, "Type"]:
        """The named structs, by import path and name."""
        linked = (Type(self, self.base + link) for link in self.links)
        targets = (found.element for found in linked if found.kind == Kind.POINTER)
        return {found.full_name: found for found in targets if found.kind == Kind.STRUCT}


@dataclass(frozen=True)
class Field:
    name: str
    type: "Type"
    embedded: bool
    tags: dict[str, str]


@dataclass(frozen=True)
class Type:
    program: Program
    address: int

    def _pointer(self, offset: int) -> int:
        return self.program.number("<Q", self.address + offset)

    def _name(self, offset: int) -> str:
        return self.program.text(self.program.base + self.program.number("<i", self.address + offset) + 1)[0]

    def _has(self, flag: int) -> bool:
        return bool(self.program.number("B", self.address + 20) & flag)

    @property
    def kind(self) -> int:
        return self.program.number("B", self.address + 23) & 0x1F

    @property
    def spelling(self) -> str:
        """The type as Go prints it, such as `[]v1.Container`."""
        return self._name(40)[1:] if self._has(HAS_STAR) else self._name(40)

    @property
    def full_name(self) -> str:
        """Of a struct: `k8s.io/api/core/v1.Container`."""
        package = self._name(HEADER + STRUCT_EXTRA) if self._has(HAS_PACKAGE) else ""
        return f"{package}.{self.spelling.rpartition('.')[2]}"

    @property
    def element(self) -> "Type":
        """What a pointer, slice or map holds."""
        return Type(self.program, self._pointer(HEADER + (8 if self.kind == Kind.MAP else 0)))

    def fields(self) -> Iterator[Field]:
        first, count = self._pointer(HEADER + 8), self._pointer(HEADER + 16)
        for at in range(first, first + count * FIELD_SIZE, FIELD_SIZE):
            entry = self.program.number("<Q", at)
            flags = self.program.number("B", entry)
            name, after = self.program.text(entry + 1)
            tag = self.program.text(after)[0] if flags & NAME_HAS_TAG else ""
            held = Type(self.program, self.program.number("<Q", at + 8))
            yield Field(name, held, bool(flags & NAME_IS_EMBEDDED), dict(re.findall(r'(\w+):"([^"]*)"', tag)))
