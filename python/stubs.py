"""Type stubs for the ops of the built module, from the signatures that are their docstrings.

docs/make_reference.py writes them. In _native.pyi, only the lines between the markers are its own.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from lazuli import _native

PACKAGE = Path(__file__).resolve().parent / "lazuli"
NAMESPACES = {"functional": "nn.functional", "linalg": "linalg", "fft": "fft", "special": "special"}
OP = type(_native.add)
PARAMETER = re.compile(r"(?P<name>\w+): (?P<type>[\w|-]+)(?P<spread>\.\.\.)?(?: = (?P<default>.*))?")
TYPES = {
    "Tensor": "_Operand",
    "Tensors": "Sequence[Tensor]",
    "int": "SupportsIndex",
    "ints": "_Ints",
    "size": "SupportsIndex",
    "sizes": "_Ints",
    "ints_or_flag": "_Ints",
    "ints_or_word": "_Ints | str",
    "sizes_or_nones": "SupportsIndex | Sequence[SupportsIndex | None]",
    "position": "SupportsIndex",
    "float": "SupportsFloat",
    "bool": "_Flag",
    "dtype": "_DType",
    "str": "str",
    "device": "str",
    "object": "Any",
}
IMPORTS = """# docs/make_reference.py writes this file from the module.
from collections.abc import Sequence
from typing import Any, SupportsFloat, SupportsIndex, overload

from lazuli import _native
from lazuli._native import Tensor, _DType, _Flag, _Ints, _Operand
"""


def ops_in(owner: Any) -> dict[str, Any]:
    return {name: op for name, op in sorted(vars(owner).items()) if type(getattr(op, "fget", op)) is OP}


def parts_of(op: Any) -> tuple[list[str], str]:
    """Its parameters and its result, as the signature spells them."""
    parameters, _, result = op.__doc__.partition("(")[2].partition(") -> ")
    return list(filter(None, parameters.split(", "))), result


def annotated(parameter: re.Match[str]) -> str:
    kind, default = parameter["type"], parameter["default"]
    type = TYPES.get(kind, "str")
    if type == "str" and default not in (None, "None"):
        default = repr(default)
    optional = " | None" * (default == "None" and type != "Any")
    return f"{parameter['name']}: {type}{optional}" + (f" = {default.replace('inf', '...')}" if default else "")


def overloads(op: Any, is_method: bool) -> Iterator[list[str]]:
    """A list that may be spread gives a second signature."""
    words, _ = parts_of(op)
    found = [PARAMETER.fullmatch(word) for word in words]
    plain = [annotated(parameter) if parameter else "*" for parameter in found]
    if is_method:
        plain[0] = "self"
    if op.takes_out:
        plain += ["*"] * ("*" not in plain) + ["out: Tensor | None = None"]
    yield plain
    for i, parameter in enumerate(found):
        if parameter and parameter["spread"]:
            item = "Tensor" if parameter["type"] == "Tensors" else "SupportsIndex"
            item += " | _DType" * bool(parameter["default"] and "dtype: dtype = None" in words)
            yield [*plain[:i], f"*{parameter['name']}: {item}", *(word for word in plain[i + 1 :] if word != "*")]


def definitions(owner: Any, prefix: str = "") -> list[str]:
    """`prefix` is how the stub names what lazuli._native defines."""
    lines = []
    for name, member in ops_in(owner).items():
        op = getattr(member, "fget", member)
        result = re.sub(r"\b(int|float|bool|complex)\b", r"builtins.\1", parts_of(op)[1]).replace("dtype", "_DType")
        result = prefix + result if hasattr(_native, result) and result != "Tensor" else result
        forms = list(overloads(op, owner is _native.Tensor))
        for parameters in forms:
            lines += ["@property"] * (op is not member) + ["@overload"] * (len(forms) > 1)
            lines.append(f"def {name}({', '.join(parameters)}) -> {result}: ...")
    return lines


def module_members() -> list[str]:
    lines = [f"{name}: _DType" for name, value in sorted(vars(_native).items()) if type(value) is _native.dtype]
    for kind in _native._named_results:
        lines += [f"class {kind.__name__}(NamedTuple):", *(f"    {field}: Tensor" for field in kind.__match_args__)]
    return lines + definitions(_native)


def between_markers(text: str, what: str, lines: list[str]) -> str:
    place = re.compile(
        rf"^( *)(# docs/make_reference.py writes the {what} from here\n).*?(?=^ *# to here)", re.M | re.S
    )
    return place.sub(lambda found: found[1] + found[2] + "".join(f"{found[1]}{line}\n" for line in lines), text)


def namespace(name: str) -> ModuleType:
    return sys.modules.get(f"lazuli._{name}") or ModuleType(name)


def namespaces() -> dict[str, Any]:
    """Those that have an op."""
    return {name: module for name in NAMESPACES if ops_in(module := namespace(name))}


def stub_files() -> dict[Path, str]:
    native = (PACKAGE / "_native.pyi").read_text()
    native = between_markers(native, "methods", definitions(_native.Tensor))
    files = {PACKAGE / "_native.pyi": between_markers(native, "functions", module_members())}
    for name in NAMESPACES:
        lines = definitions(namespace(name), "_native.")
        files[PACKAGE / f"_{name}.pyi"] = "\n".join([IMPORTS, *lines, ""])
    return files


def signatures() -> dict[str, list[str]]:
    """The public ones, by the name of their owner."""
    owners = {"lazuli": _native, "Tensor": _native.Tensor}
    owners |= {f"lazuli.{NAMESPACES[name]}": module for name, module in namespaces().items()}

    def line(name: str, member: Any) -> str:
        if type(member) is not OP:
            return f"{name}: {parts_of(member.fget)[1]}"
        return (
            str(member.__doc__).removesuffix(" -> Tensor") if member.__name__ == name else f"{name} = {member.__name__}"
        )

    return {title: [line(n, op) for n, op in ops_in(owner).items() if n[0] != "_"] for title, owner in owners.items()}
