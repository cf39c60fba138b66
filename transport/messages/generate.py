"""Writes the C++ form of the schemas: generate.py CAPNP INCLUDE_FOLDER OUTPUT_FOLDER SCHEMA...

The Cap'n Proto compiler parses the schemas and lays out their fields. From its answer this writes:
  NAME.capnp.h       the plain structs of each schema
  message.capnp.h    the variant of all that a Network can send
  layouts.capnp.h    where each member lies on the wire, for the codec
  instances.capnp.h  pack() and unpack() for each type that travels by itself
"""

import re
import struct
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

Node = dict[str, Any]  # A struct of Cap'n Proto's own schema.capnp.

# For each type of number: its name in C++, and its format for struct.pack.
NUMBERS = {
    "bool": ("bool", "?"),
    "uint8": ("std::uint8_t", "B"),
    "uint16": ("std::uint16_t", "H"),
    "uint32": ("std::uint32_t", "I"),
    "uint64": ("std::uint64_t", "Q"),
    "int32": ("std::int32_t", "i"),
    "int64": ("std::int64_t", "q"),
    "float32": ("float", "f"),
    "float64": ("double", "d"),
}
STANDARD_HEADERS = ["array", "cstdint", "optional", "string", "variant", "vector"]
TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|<[^>]*>|[][()]|[^][()\s,=]+')


def parse(token: str, rest: Iterator[str]) -> Any:  # noqa: ANN401
    """Reads one value in Cap'n Proto's text format. Numbers and names stay strings."""
    if token == "(":
        return {name: parse(next(rest), rest) for name in iter(rest.__next__, ")")}
    if token == "[":
        return [parse(first, rest) for first in iter(rest.__next__, "]")]
    return token.strip('"')


def compile_schemas(capnp: str, include: str, schemas: list[Path]) -> Node:
    def run(*words: str | Path, given: bytes = b"") -> bytes:
        done = subprocess.run([capnp, *words], input=given, stdout=subprocess.PIPE, check=False)
        if done.returncode != 0:
            sys.exit(done.returncode)
        return done.stdout

    request = run("compile", "-o-", f"--src-prefix={schemas[0].parent}", *schemas)
    own_schema = f"{include}/capnp/schema.capnp"
    text = run("convert", f"-I{include}", "binary:text", own_schema, "CodeGeneratorRequest", given=request)
    tokens = iter(TOKEN.findall(text.decode()))
    return dict(parse(next(tokens), tokens))


def only_item(union: Node) -> tuple[str, Any]:
    return next(iter(union.items()))


def own_name(node: Node) -> str:
    return str(node["displayName"][int(node["displayNamePrefixLength"]) :])


def member_name(field: Node) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), field["name"])


def constant_name(item: Node) -> str:
    return f"k{item['name'][0].upper()}{item['name'][1:]}"


def fields_of(node: Node) -> list[Node]:
    return sorted(node["struct"].get("fields", []), key=lambda field: int(field["codeOrder"]))


def is_union(node: Node) -> bool:
    return "struct" in node and node["struct"]["discriminantCount"] != "0"


def shape_of(node: Node) -> str:
    words, pointers = node["struct"]["dataWordCount"], node["struct"]["pointerCount"]
    return f"static constexpr Shape kShape{{{words}, {pointers}}};"


def place_of(field: Node) -> str:
    """A number is stored XORed with the bits of its default."""
    kind, default = only_item(field["slot"]["defaultValue"])
    bits = int(default) if kind == "enum" else 0
    if kind in NUMBERS:
        value = default == "true" if kind == "bool" else float(default) if "float" in kind else int(default)
        bits = int.from_bytes(struct.pack("<" + NUMBERS[kind][1], value), "little")
    return f"Place{{{field['slot']['offset']}, {bits:#x}U}}"


def indented(lines: Iterable[str]) -> list[str]:
    return ["  " + line for line in lines]


def includes(names: Iterable[str]) -> list[str]:
    return [f'#include "transport/messages/{name}.h"' for name in sorted(set(names))]


class Generator:
    def __init__(self, request: Node) -> None:
        self.nodes = {node["id"]: node for node in request["nodes"]}
        self.files = request["requestedFiles"]
        self.types = [each for file in self.files for each in self.all_within(self.nodes[file["id"]])]

    def annotation(self, holder: Node, name: str) -> str | None:
        for each in holder.get("annotations", []):
            if own_name(self.nodes[each["id"]]) == name:
                return str(only_item(each["value"])[1])
        return None

    def marked(self, annotation: str) -> list[Node]:
        return [node for node in self.types if self.annotation(node, annotation)]

    def nested(self, scope: Node) -> list[Node]:
        nodes = [self.nodes[each["id"]] for each in scope.get("nestedNodes", [])]
        return [node for node in nodes if "struct" in node or "enum" in node]

    def all_within(self, scope: Node) -> list[Node]:
        return [each for node in self.nested(scope) for each in [node, *self.all_within(node)]]

    def full_name(self, node: Node) -> str:
        if "file" in node:
            return f"::{self.annotation(node, 'namespace')}"
        if header := self.annotation(node, "definedIn"):
            subfolders = header.split("/")[1:-1]  # Each has a namespace of its name.
            return "::".join(["::lockstep", *subfolders, own_name(node)])
        if self.annotation(node, "builtIn"):
            return f"::lockstep::{own_name(node)}"
        return f"{self.full_name(self.nodes[node['scopeId']])}::{own_name(node)}"

    def type_name(self, type_: Node) -> str:
        kind, details = only_item(type_)
        if kind in NUMBERS:
            return NUMBERS[kind][0]
        if kind == "text":
            return "std::string"
        if kind == "list":
            return f"std::vector<{self.type_name(details['elementType'])}>"
        if kind not in ("struct", "enum"):
            sys.exit(f"generate.py: the type {kind} has no C++ form")
        name = self.full_name(self.nodes[details["typeId"]])
        if name == "::lockstep::Array":
            elements = details["brand"]["scopes"][0]["bind"][0]["type"]["list"]["elementType"]
            return f"{name}<{self.type_name(elements)}>"
        return name

    def is_comparable(self, type_: Node) -> bool:
        kind, details = only_item(type_)
        if kind == "list":
            return self.is_comparable(details["elementType"])
        return kind != "struct" or self.has_equality(self.nodes[details["typeId"]])

    def has_equality(self, node: Node) -> bool:
        return not self.annotation(node, "builtIn") and all(
            self.is_comparable(field["slot"]["type"]) for field in fields_of(node)
        )

    def member(self, field: Node) -> str:
        type_, name = field["slot"]["type"], member_name(field)
        kind, default = only_item(field["slot"]["defaultValue"])
        if self.annotation(field, "optional"):
            return f"std::optional<{self.type_name(type_['list']['elementType'])}> {name};"
        if length := self.annotation(field, "length"):
            return f"std::array<{self.type_name(type_['list']['elementType'])}, {length}> {name}{{}};"
        type_name = self.type_name(type_)
        if kind == "enum":
            enumerant = self.nodes[type_["enum"]["typeId"]]["enum"]["enumerants"][int(default)]
            return f"{type_name} {name} = {type_name}::{constant_name(enumerant)};"
        if kind in NUMBERS:
            return f"{type_name} {name} = {default}{'U' if kind.startswith('uint') else ''};"
        if field["slot"]["hadExplicitDefault"] == "true":
            sys.exit(f"generate.py: {field['name']} has a default, which only numbers and enums may")
        if type_name == "::lockstep::Error":
            return f'{type_name} {name} = ::lockstep::failure("");'
        return f"{type_name} {name};"

    def definition(self, node: Node) -> list[str]:
        name = own_name(node)
        if header := self.annotation(node, "definedIn"):
            return [f"// {name} is in {header}."]
        if self.annotation(node, "builtIn"):
            return []
        if "enum" in node:
            names = ", ".join(constant_name(each) for each in node["enum"]["enumerants"])
            return [f"enum class {name} : std::uint8_t {{ {names} }};"]
        if is_union(node):
            # Every such union has the one layout that the codec knows.
            fields = node["struct"]["fields"]
            if any(f["discriminantValue"] == "65535" or "struct" not in f["slot"]["type"] for f in fields):
                sys.exit(f"generate.py: {name} has a union, so it may hold only that, and only structs")
            names = ", ".join(self.type_name(field["slot"]["type"]) for field in fields)
            return [f"using {name} = std::variant<{names}>;"]
        lines = [line for inner in self.nested(node) for line in self.definition(inner)]
        lines += [self.member(field) for field in fields_of(node)]
        if self.has_equality(node):
            lines.append(f"bool operator==(const {name}&) const = default;")
        return [f"struct {name} {{", *indented(lines), "};"]

    def structs(self, file: Node) -> list[str]:
        scope = self.nodes[file["id"]]
        headers = {self.annotation(node, "definedIn") for node in self.nested(scope)}
        return [
            *(f"#include <{header}>" for header in STANDARD_HEADERS),
            *(f'#include "{header}"' for header in sorted(filter(None, {"base/bytes.h", *headers}))),
            *includes(each["name"] for each in file.get("imports", [])),
            f"namespace {self.annotation(scope, 'namespace')} {{",
            *(line for node in self.nested(scope) for line in self.definition(node)),
            "}",
        ]

    def variant(self) -> list[str]:
        messages = self.marked("message")
        return [
            *includes(node["displayName"].split(":")[0] for node in messages),
            "namespace lockstep {",
            "using MessageVariant = std::variant<",
            ",\n".join(indented(self.full_name(node) for node in messages)) + ">;",
            "}",
        ]

    def layout(self, node: Node) -> list[str]:
        name = self.full_name(node)
        if "enum" in node:
            count = len(node["enum"]["enumerants"])
            return [f"template <> struct Layout<{name}> {{ static constexpr unsigned kCount = {count}; }};"]
        fields = fields_of(node)
        if self.annotation(node, "builtIn"):
            places = [f"static constexpr auto {constant_name(each)} = {place_of(each)};" for each in fields]
            return [f"struct {own_name(node)}Layout {{", *indented([shape_of(node), *places]), "};"]
        body = [f'visit("{member_name(f)}", {place_of(f)}, value.{member_name(f)});' for f in fields]
        if self.annotation(node, "definedIn"):
            # This does not compile if the C++ struct has a member that the schema lacks.
            body.append(
                f"[[maybe_unused]] auto& [{', '.join(member_name(f) + '_' for f in fields)}] = value;"
            )
        members = [
            f"static constexpr std::uint64_t kId = {node['id']}U;",
            shape_of(node),
            "static void each_field([[maybe_unused]] auto& value, [[maybe_unused]] auto&& visit) {",
            *indented(body),
            "}",
        ]
        return [f"template <> struct Layout<{name}> {{", *indented(members), "};"]

    def layouts(self) -> list[str]:
        return [
            *includes(["layout", *(file["filename"] for file in self.files)]),
            "namespace lockstep::wire {",
            *(line for node in self.types if not is_union(node) for line in self.layout(node)),
            "}",
        ]

    def instances(self) -> list[str]:
        return [
            line
            for name in map(self.full_name, self.marked("packed"))
            for line in (
                f"template lockstep::Bytes lockstep::pack(const {name}&);",
                f"template auto lockstep::unpack<{name}>(const lockstep::Bytes&) -> {name};",
            )
        ]


def write(path: Path, lines: list[str]) -> None:
    """Leaves a file that would not change alone, so that what includes it is not compiled again."""
    text = "\n".join(
        ["// Written by generate.py. The schemas have the comments.", "#pragma once", *lines, ""]
    )
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def main(capnp: str, include: str, output: str, *schemas: str) -> None:
    generator = Generator(compile_schemas(capnp, include, [Path(schema) for schema in schemas]))
    for file in generator.files:
        write(Path(output, file["filename"] + ".h"), generator.structs(file))
    write(Path(output, "message.capnp.h"), generator.variant())
    write(Path(output, "layouts.capnp.h"), generator.layouts())
    write(Path(output, "instances.capnp.h"), generator.instances())


if __name__ == "__main__":
    main(*sys.argv[1:])
