"""Reads the public headers, and writes the module's rows for the ops that have a `Python:` comment.

    /* Python: function, method; dims=None */
    LZ_API lz_tensor lz_roll(lz_tensor t, lz_ints shifts, lz_ints dims);

The comment covers the declarations after it, up to a blank line. docs/adding-ops.md has its grammar. The build runs
this file, with the C file and the dependency file to write.
"""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[1] / "include"
PYTHON_COMMENT = re.compile(r"^/\* Python: (?P<forms>[^;]*?)(?:;(?P<defaults>.*?))?\s\*/\n", re.MULTILINE | re.DOTALL)
FUNCTION = re.compile(r"^LZ_API (?P<result>[^(]*?) ?\b(?P<name>lz_\w+)\((?P<parameters>[^;]*)\);", re.MULTILINE)
NAMESPACES = ("functional", "linalg", "fft", "special")
FORMS = ("function", "method", "in_place", "property", *NAMESPACES)

# A C type's name in a signature, and the macro of op.h that gives its value.
TYPES = {
    "lz_tensor": ("Tensor", "TENSOR"),
    "const lz_tensor *": ("Tensors", "TENSORS"),
    "int64_t": ("int", "INT"),
    "lz_ints": ("ints", "INTS"),
    "lz_extent": ("size", "INT"),
    "lz_extents": ("sizes", "INTS"),
    "double": ("float", "FLOAT"),
    "bool": ("bool", "BOOL"),
    "lz_dtype": ("dtype", "DTYPE"),
    "const char *": ("str", "STR"),
}
RESULTS_OF_ROWS = ("lz_pair", "lz_bins")  # the named tuples that op.h declares for hand-written rows
# And those that no header has.
RESULTS_OF_PYTHON = {"singular": ["U", "S", "V"], "triangular_solution": ["solution", "cloned_coefficient"]}
RENAMED = {"t": "input"}


def headers() -> list[Path]:
    """Those that lazuli.h includes, in its order."""
    return [INCLUDE / name for name in re.findall(r'^#include "(.*)"', (INCLUDE / "lazuli.h").read_text(), re.M)]


def without_comments(code: str) -> str:
    return re.sub(r"/\*.*?\*/", "", code, flags=re.DOTALL)


class Interface:
    """The headers' text, with the enums and the structs of tensors that it defines."""

    def __init__(self) -> None:
        self.text = "\n".join(header.read_text() for header in headers())
        code = without_comments(self.text)
        self.choices = {name: _words(body) for name, body in re.findall(r"typedef enum (\w+) \{(.*?)\}", code, re.S)}
        structs = re.findall(r"typedef struct (\w+) \{\s*lz_tensor ([\w, ]+);\s*\}", code)
        self.fields = {name: fields.split(", ") for name, fields in structs} | RESULTS_OF_PYTHON


def _words(enumerators: str) -> str:
    """LZ_PAD_CONSTANT, LZ_PAD_REFLECT as constant|reflect."""
    names = re.findall(r"LZ_\w+", enumerators)
    prefix = os.path.commonprefix(names).rpartition("_")[0] + "_"
    return "|".join(name.removeprefix(prefix).lower() for name in names)


@dataclass
class Op:
    function: str
    result: str
    parameters: list[tuple[str, str]]  # the C type and the name of each
    forms: list[str]
    defaults: list[str]  # "dim=0", "size..." or "*"

    @property
    def name(self) -> str:
        name = self.function.removeprefix("lz_")
        namespace, _, rest = name.partition("_")
        return rest if namespace in self.forms and namespace in NAMESPACES and rest else name


def declared_ops(interface: Interface) -> Iterator[Op]:
    for comment in PYTHON_COMMENT.finditer(interface.text):
        forms = comment["forms"].replace(",", " ").split()
        defaults = re.sub(r"\n \*", "", comment["defaults"] or "").replace(",", " ").split()
        block = without_comments(interface.text[comment.end() :].partition("\n\n")[0])
        ops = [
            Op(f["name"], f["result"], _parameters(f["parameters"]), forms, defaults) for f in FUNCTION.finditer(block)
        ]
        names = {RENAMED.get(name, name) for op in ops for _, name in op.parameters} | {"*", "inplace"}
        unknown = [form for form in forms if form not in FORMS] + [d for d in defaults if _name_in(d) not in names]
        if unknown or not ops:
            sys.exit(f"{comment[0].strip()}: {f'{unknown[0]} is no form or parameter' if ops else 'no op follows'}")
        yield from ops


def _parameters(text: str) -> list[tuple[str, str]]:
    return [(type.strip(), name) for type, name in re.findall(r"([\w *]+?)(\w+)(?:,|$)", " ".join(text.split()))]


def _name_in(default: str) -> str:
    return re.split(r"=|\.\.\.", default)[0]


def signature_and_arguments(op: Op, interface: Interface) -> tuple[list[str], list[str]]:
    """The parameters of the row's signature, and the C expressions that pass them on."""
    settings = {_name_in(default): default for default in op.defaults}
    keyword_only = list(settings)[list(settings).index("*") + 1 :] if "*" in settings else []
    signature: list[str] = []
    arguments: list[str] = []
    remaining = iter(op.parameters[:-2] if op.result == "int64_t" else op.parameters)
    for c_type, c_name in remaining:
        if c_type == "lz_context *":
            arguments.append("context")
            continue
        if c_type == "const lz_tensor *":
            next(remaining)  # its count
        name = RENAMED.get(c_name, c_name)
        type, macro = TYPES.get(c_type) or (interface.choices[c_type], "CHOICE")
        spread, _, default = settings.get(name, name).removeprefix(name).partition("=")
        arguments.append(f"{macro}({len(signature) - signature.count('*')})")
        if name in keyword_only and "*" not in signature:
            signature.append("*")
        signature.append(f"{name}: {type}{spread}" + (f" = {default}" if default else ""))
    if "context" in arguments:
        signature += ["*"] * ("*" not in signature) + ["device: device = None"]
    return signature, arguments


def result_type(struct: str) -> str:
    return "ValuesAndIndices" if struct == "lz_pair" else struct.removeprefix("lz_").title().replace("_", "")


def code_of(op: Op, interface: Interface) -> tuple[str, list[str]]:
    """The functions that the op's rows point to, and those rows."""
    signature, arguments = signature_and_arguments(op, interface)
    body, call = f"call_{op.function}", f"{op.function}({', '.join(arguments)})"
    lists = [argument[len("TENSORS(") : -1] for argument in arguments if argument.startswith("TENSORS")]
    needs_list = lists and not any(argument.startswith(("context", "TENSOR(")) for argument in arguments)

    def define(result: str, name: str, statements: str, more: str = "") -> str:
        return f"static {result} {name}(const argument *a{more}) {{\n    {statements};\n}}\n\n"

    def row(forms: list[str], parameters: list[str], member: str, function: str, result: str = "") -> list[str]:
        text, flags = ", ".join(parameters) + (result and f" -> {result}"), " | ".join(forms).upper()
        return [f'    {{"{op.name}", {flags}, "{text}", .{member} = {function}}},\n'] if forms else []

    if op.result == "int64_t":
        parts = f"return {call[:-1]}, parts, capacity)"
        code = define("int64_t", f"parts_{body}", parts, ", lz_tensor *parts, int64_t capacity")
        code += define("PyObject *", body, f"return parts_of(parts_{body}, a)")
        return code, row(op.forms, signature, "answer", body, "tuple[Tensor, ...]")
    if op.result != "lz_tensor":
        name, fields = result_type(op.result), ", ".join(f"r.{field}" for field in interface.fields[op.result])
        statements = f"{op.result} r = {call};\n    return wrap_named(&result_{op.result}, (lz_tensor[]){{{fields}}})"
        return define("PyObject *", body, statements), row(op.forms, signature, "answer", body, name)
    code = define("lz_tensor", body, f"return IF_ANY_TENSORS({lists[0]}, {call})" if needs_list else f"return {call}")
    if "inplace=False" not in op.defaults:
        return code, row(op.forms, signature, "record", body)
    flag = len(signature) - signature.count("*")
    assigning = f"return BOOL({flag}) ? lz_assign_(TENSOR(0), {body}(a)) : {body}(a)"
    code += define("lz_tensor", f"assign_{body}", assigning)
    rows = row([form for form in op.forms if form != "functional"], signature, "record", body)
    return code, rows + row(["functional"], [*signature, "inplace: bool = False"], "record", f"assign_{body}")


def source() -> str:
    interface = Interface()
    ops = list(declared_ops(interface))
    structs = sorted(interface.fields.keys() & {*(op.result for op in ops), *RESULTS_OF_ROWS, *RESULTS_OF_PYTHON})
    text = '/* python/declarations.py writes this file from the public headers. */\n#include "op.h"\n\n'
    for struct in structs:
        fields = "".join(f'{{"{field}"}}, ' for field in interface.fields[struct])
        name, count = f"lazuli.{result_type(struct)}", len(interface.fields[struct])
        text += f"static PyStructSequence_Field fields_{struct}[] = {{{fields}{{NULL}}}};\n"
        text += f'named_result result_{struct} = {{{{"{name}", NULL, fields_{struct}, {count}}}}};\n'
    text += f"named_result *const named_results[] = {{{''.join(f'&result_{struct}, ' for struct in structs)}NULL}};\n\n"
    pieces = [code_of(op, interface) for op in ops]
    text += "".join(code for code, _ in pieces)
    return (
        text
        + f"const op_row declared_ops[] = {{\n{''.join(row for _, rows in pieces for row in rows)}    {{NULL}},\n}};\n"
    )


if __name__ == "__main__":
    output, dependencies = map(Path, sys.argv[1:])
    output.write_text(source())
    escaped = (str(path).replace(" ", r"\ ") for path in (INCLUDE / "lazuli.h", *headers()))
    dependencies.write_text(f"{output}: {' '.join(escaped)}\n")
