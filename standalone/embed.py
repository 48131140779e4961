"""Cuts C sources into their top-level declarations, as tables for the library, which prints those that a model needs.

usage: embed.py ROOT OUTPUT DEPFILE NAME=FILE[,FILE...] ...

Each NAME becomes an `embedded_part`. A file's includes come before it, once each. A file named with a leading `!` is
one declaration, as it stands. This relies on the project's format, and is no C parser: a conditional at the top level
is one declaration, and so is all from `#define X` to `#undef X`.
"""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# The printer writes its own stand-ins for these.
LEFT_OUT = {"kernels/tuning.h", "standalone/runtime/interface.h"}
# Nothing is wanted of these, and their names are common words.
LEFT_OUT |= {"kernels/products/product.h"}
COMMENT_OR_STRING = re.compile(r"""/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL)
DIRECTIVE = re.compile(r"^\s*#(?:.*\\\n)*.*", re.MULTILINE)
DECORATION = re.compile(r"\b(?:__attribute__|VECTOR_OF|PRINTF_LIKE|_Alignas)\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
# Clang does not define these under a pragma that chooses a target, so the printer defines others.
FEATURE = re.compile(r"\b__(AVX\w+?(?=__)|ARM_FEATURE_DOTPROD)_*\b")


@dataclass
class Declaration:
    text: str
    heading: str  # the comment that opens its file
    names: list[str]
    macros: list[str]
    is_prototype: bool = False


def code_of(text: str) -> str:
    return COMMENT_OR_STRING.sub(" ", text)


def is_complete(text: str) -> bool:
    code = code_of(text).rstrip()
    plain = DIRECTIVE.sub("", code).strip()
    is_open = (
        "/*" in code
        or code.endswith("\\")
        or len(re.findall(r"^#if", code, re.MULTILINE)) > len(re.findall(r"^#endif", code, re.MULTILINE))
        or code.count("#define X(") > code.count("#undef X")
        or plain.count("{") > plain.count("}")
    )
    return (
        bool(code) and not is_open and (not plain or plain[-1] in ";}" or bool(re.search(r"^[A-Z_]+\(\w+\)$", plain)))
    )


def pieces_of(source: str) -> Iterator[str]:
    """Each with the comment just above it. Comments that stand alone are dropped."""
    piece = ""
    for line in source.splitlines(keepends=True):
        piece = "" if not line.strip() and not code_of(piece).strip() else piece + line
        if is_complete(piece):
            yield piece
            piece = ""


def without_braces(code: str) -> str:
    while (shorter := re.sub(r"\{[^{}]*\}", "@", code)) != code:
        code = shorter
    return code


def declared_names(code: str) -> list[str]:
    code = re.sub(r"FOR_ISA\((\w+)\)", r"\1", DECORATION.sub("", DIRECTIVE.sub("", code)))
    names = []
    for enumerators in re.findall(r"^(?:typedef )?enum \w* ?\{(.*?)\}", code, re.MULTILINE | re.DOTALL):
        names += re.findall(r"(?:^|,)\s*([A-Za-z_]\w*)\s*(?=[=,]|$)", enumerators)
    for statement in re.split(r";|(?<=\))\s*@", without_braces(code)):
        statement = statement.partition("=")[0].strip()
        names += re.findall(r"\b(?:struct|union|enum) (\w+) ?@", statement)
        if match := re.match(r"[^(]*\(\*(?:const )?(\w+)|[^(]*[ *](\w+)\(|[^(]*[ *](\w+)(?:\[[^(]*)?$", statement):
            names.append(next(filter(None, match.groups())))
    return sorted(set(names))


def declaration_of(piece: str, heading: str) -> Declaration:
    """A function that other files could call becomes static, unless it is part of a model's interface."""
    code = code_of(piece).strip()
    names = declared_names(code)
    macros = sorted(set(re.findall(r"^#define (\w+)", code, re.MULTILINE)) - {"X"})
    is_function = bool(re.match(r"(?!typedef|#)[^={]*\)\s*[{;]", code))
    is_internal = not any(name.startswith("standalone_") for name in names)
    if is_function and is_internal and not re.match(r"[^{]*\b(static|TEMPLATE)\b", code):
        piece = re.sub(r"^(?=\w)", "static ", piece, count=1, flags=re.MULTILINE)
    return Declaration(FEATURE.sub(r"TARGET_\1", piece), heading, names, macros, is_function and code.endswith(";"))


def read(root: Path, name: str, listed: list[str], seen: set[str]) -> Iterator[Declaration]:
    if name in seen or name in LEFT_OUT:
        return
    seen.add(name)
    source = (root / name).read_text()
    for included in re.findall(r'^#include "(.+)"', source, re.MULTILINE):
        yield from read(root, included if (root / included).exists() else f"include/{included}", listed, seen)
    source = re.sub(r"^#include .*\n|^.*/\* clang-format .*\n", "", source, flags=re.MULTILINE)
    source = re.sub(r"#ifndef (\w+_H)\n#define \1\n(.*)#endif\n$", r"\2", source, flags=re.DOTALL)
    opening = re.match(r"/\*.*?\*/\n", source, re.DOTALL)
    for piece in pieces_of(source[opening.end() if opening else 0 :]):
        declaration = declaration_of(piece, opening[0] if opening else "")
        makes_functions = name in listed and piece.startswith("#define X(") and not declaration.names
        if makes_functions:
            declaration.names = declaration.macros = []
        is_assertion = name in listed and piece.startswith("_Static_assert")
        if declaration.names or declaration.macros or makes_functions or is_assertion:
            yield declaration


def declarations_of(root: Path, files: list[str], seen: set[str]) -> list[Declaration]:
    if files[0].startswith("!"):
        seen.add(files[0][1:])
        return [Declaration((root / files[0][1:]).read_text(), "", [], [])]
    found = [declaration for name in files for declaration in read(root, name, files, seen)]
    defined = {name for declaration in found if not declaration.is_prototype for name in declaration.names}
    return [d for d in found if not d.is_prototype or defined.intersection(d.names)]


def literal(text: str) -> str:
    return "\n     ".join(json.dumps(line) for line in text.splitlines(keepends=True)) or '""'


def main(root: str, output: str, depfile: str, *parts: str) -> None:
    lines, sources = ['#include "standalone/embedded.h"'], set[str]()
    for name, _, files in (part.partition("=") for part in parts):
        seen: set[str] = set()
        declarations = declarations_of(Path(root), files.split(","), seen)
        sources |= seen
        lines.append(f"\nstatic const embedded_declaration {name}_declarations[] = {{")
        for d in declarations:
            fields = d.text, d.heading, " ".join(d.names), " ".join(d.macros)
            lines.append("    {" + ",\n     ".join(map(literal, fields)) + "},")
        lines.append(f"}};\nconst embedded_part embedded_{name} = {{{name}_declarations, {len(declarations)}}};")
    Path(output).write_text("\n".join(lines) + "\n")
    paths = (str(Path(root, name)).replace(" ", "\\ ") for name in sorted(sources))
    Path(depfile).write_text(f"{output}: {' '.join(paths)}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
