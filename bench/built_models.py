"""Compiles a model that `lazuli build` wrote, with a main that makes the calls that it reads from standard input."""

import io
import re
import shutil
import struct
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

STATUSES = "ok", "argument", "index", "division", "memory", "weights", "busy"
RESET, SEED = -1, -2
# Debian's gcc-aarch64-linux-gnu and qemu-user.
ARM_COMPILER = "aarch64-linux-gnu-gcc"

MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include HEADER

/* Every allocation of the process is counted, OpenMP's too. */
static _Atomic int64_t allocations;
#ifndef __SANITIZE_ADDRESS__
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
void *malloc(size_t bytes) { return (void)allocations++, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return (void)allocations++, __libc_calloc(count, bytes); }
void *realloc(void *old, size_t bytes) { return (void)allocations++, __libc_realloc(old, bytes); }
void *memalign(size_t alignment, size_t bytes) { return (void)allocations++, __libc_memalign(alignment, bytes); }
#endif
void *__real_mmap(void *, size_t, int, int, int, long);
void *__wrap_mmap(void *at, size_t bytes, int access, int flags, int file, long offset) {
    return (void)allocations++, __real_mmap(at, bytes, access, flags, file, offset);
}

static int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000 + t.tv_nsec;
}

static void take(void *to, size_t bytes) {
    if (bytes && fread(to, bytes, 1, stdin) != 1) exit(0);
}

static int64_t take_integer(void) {
    int64_t value;
    return take(&value, sizeof value), value;
}

static void *take_block(size_t *bytes) {
    void *data = malloc(*bytes = take_integer());
    return take(data, *bytes), data;
}

static void give_integer(int64_t value) {
    fwrite(&value, sizeof value, 1, stdout);
}

static void give(const void *data, size_t bytes) {
    give_integer(bytes);
    if (data) fwrite(data, bytes, 1, stdout);
}

static void give_text(const char *text) {
    give(text, strlen(text));
}

static OWN(model) *model;

#define RUN(function) \
    int64_t before = allocations, first = 0, best = INT64_MAX; \
    for (int64_t i = 0; i < runs && !status; i++) { \
        int64_t start = now(); \
        status = function(model, &call); \
        int64_t time = now() - start; \
        first = i ? first : time, best = time < best ? time : best; \
    } \
    int64_t allocated = allocations - before; \
    give_integer(status), give_text(OWN(error)(model)), give_integer(allocated); \
    give_integer(prepared), give_integer(first), give_integer(best)

FUNCTIONS

int main(int argc, char **argv) {
    int64_t start = now();
    int status = argc == 3 ? (int)OWN(open)(&model, argv[1], atoi(argv[2])) : -1;
    give_integer(status), give_text(OWN(error)(model)), give_text(OWN(instruction_set)(model));
    give_integer(now() - start);
    for (int64_t which; !status && fread(&which, sizeof which, 1, stdin) == 1;)
        if (which == -1) OWN(reset)(model);
        else if (which == -2) OWN(seed)(model, take_integer());
        else functions[which](take_integer());
    OWN(close)(model);
}
"""


@dataclass
class Member:
    name: str
    declaration: str
    dtype: str  # empty for a number
    is_result: bool
    is_written: bool


@dataclass
class Nested:
    """Components that differ in their first dimension."""

    parts: list[Any]


@dataclass
class Call:
    function: str
    args: Sequence[Any]
    runs: int = 1
    prepares: bool = True  # if not, each result gets room for `capacity`
    capacity: int = -1  # by default, what the result needs


@dataclass
class Outcome:
    status: str
    message: str
    allocations: int
    seconds: dict[str, float]
    results: list[Any] = field(default_factory=list)
    written: list[Any] = field(default_factory=list)


def members_of(body: str) -> Iterator[Member]:
    arguments, _, results = body.partition("/* Results */")
    for text, is_result in (arguments, False), (results, True):
        for declaration, name, comment in re.findall(
            r"^    (\w.*) (\w+)(?:\[2\])?;(?: /\* (.*) \*/)?$", text, re.MULTILINE
        ):
            dtype = comment.removeprefix("nested ").partition("[")[0]
            yield Member(name, declaration, dtype, is_result, comment.endswith("written"))


def function_in_c(index: int, struct_name: str, prepare: str, run: str, members: list[Member]) -> str:
    taken, given, room = [], [], []
    for m in members:
        own = f"call.{m.name}"
        shape = f"{own}.shape" if "shape[" in m.declaration else None
        if m.is_result:
            element = f"sizeof *{own}.data * {1 + m.dtype.startswith('complex')}"
            room += [f"{own}.capacity = capacity < 0 ? {own}.count : (size_t)capacity;"]
            room += [f"{own}.data = status ? NULL : malloc({own}.capacity * {element});"]
            given += [f"give({shape or 'NULL'}, status ? 0 : 8 * {own}.rank);"]
            given += [f"give({own}.data, status ? 0 : {own}.count * {element}), free({own}.data);"]
        elif not m.dtype:
            taken += [f"take(&{own}, sizeof {own});"]
        else:
            taken += [f"take({shape}, sizeof {shape});"] if shape else []
            for name in *re.findall(r"lengths\d+", m.declaration), "data":
                taken += [f"size_t bytes_{m.name}_{name}; {own}.{name} = take_block(&bytes_{m.name}_{name});"]
                given += [f"give({own}.data, bytes_{m.name}_data);"] if m.is_written and name == "data" else []
                given += [f"free((void *){own}.{name});"]
    lines = [
        f"static void function{index}(int64_t runs) {{",
        f"{struct_name} call = {{0}};",
        "int64_t prepares = take_integer(), capacity = take_integer();",
        *taken,
        "int64_t prepared = now();",
        f"int status = prepares ? {prepare}(model, &call) : 0;",
        "prepared = now() - prepared;",
        *room,
        f"RUN({run});",
        *given,
    ]
    return "\n    ".join(lines) + "\n}\n"


def integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}q", *values)


def encoded(member: Member, value: Any) -> bytes:
    if not member.dtype:
        if isinstance(value, complex):
            return struct.pack("<2d", value.real, value.imag)
        return struct.pack({"bool": "?", "int64_t": "<q", "double": "<d"}[member.declaration], value)
    if isinstance(value, Nested):
        data = b"".join(part.tobytes() for part in value.parts)
        lengths = integers(8 * len(value.parts), *map(len, value.parts))
        return integers(len(value.parts), -1, *value.parts[0].shape[1:]) + lengths + integers(len(data)) + data
    return integers(*value.shape, value.nbytes) + bytes(value.tobytes())


def decoded(data: bytes, dtype: str) -> Any:
    if dtype == "bfloat16":
        return (np.frombuffer(data, "u2").astype("u4") << 16).view("f4")
    return np.frombuffer(data, dtype)


def emulator(cpu: str) -> tuple[str, ...]:
    return shutil.which("qemu-aarch64") or "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu


def instructions_in_loops(binary: Path, function: str) -> set[str]:
    """The vector instructions, such as "fmla", in the innermost loops of the aarch64 functions that match a pattern."""
    listing = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", binary], text=True)
    found = set()
    for body in re.findall(rf"^\w+ <(?:{function})[^>]*>:\n(.*?)\n\n", listing, re.MULTILINE | re.DOTALL):
        lines = [(int(at, 16), name, rest) for at, name, rest in re.findall(r"(\w+):\t(\S+)\t?(.*)", body)]
        jumps = [
            (int(to[1], 16), at) for at, name, rest in lines if name != "bl" and (to := re.search(r"(\w+) <", rest))
        ]
        loops = [(start, end) for start, end in jumps if start < end]
        for start, end in loops:
            if not any(start <= first and last < end for first, last in loops):
                found |= {name for at, name, rest in lines if start <= at <= end and re.match(r"v\d+\.", rest)}
    return found


class BuiltModel:
    """`path` is what `lazuli build` was given. `launcher` goes before the program, as an emulator does."""

    def __init__(self, path: Path, *compiler: str, launcher: Sequence[str] = (), tag: str = "main") -> None:
        self.path, self.launcher, self.binary = Path(path), launcher, Path(f"{path}-{tag}")
        header = Path(f"{path}.h").read_text()
        prefix = re.findall(r"(\w+)_open_bytes", header)[0]
        pattern = r"typedef struct (\w+_call) \{\n(.*?)\} \1;\n\n\w+ (\w+)\(.*?\n\w+ (\w+)\("
        self.functions: dict[str, tuple[int, list[Member]]] = {}
        code = []
        for index, (name, body, prepare, run) in enumerate(re.findall(pattern, header, re.DOTALL)):
            members = list(members_of(body))
            self.functions[run.removeprefix(f"{prefix}_run").removeprefix("_")] = index, members
            code.append(function_in_c(index, name, prepare, run, members))
        listed = ", ".join(f"function{i}" for i in range(len(code)))
        code.append(f"static void (*const functions[])(int64_t) = {{{listed}}};")
        main = MAIN.replace("HEADER", f'"{self.path.name}.h"').replace("FUNCTIONS", "\n".join(code))
        Path(f"{self.binary}.c").write_text(re.sub(r"OWN\((\w+)\)", rf"{prefix}_\1", main))
        files = f"{self.binary}.c", f"{path}.c"
        subprocess.run([*compiler, *files, "-o", self.binary, "-Wl,--wrap=mmap", "-lm"], check=True)

    def request(self, call: Call | tuple[int, ...]) -> bytes:
        if not isinstance(call, Call):
            return integers(*call)
        index, members = self.functions[call.function]
        return integers(index, call.runs, call.prepares, call.capacity) + b"".join(map(encoded, members, call.args))

    def run(
        self, calls: Sequence[Call | tuple[int, ...]], threads: int = 0, weights: Path | None = None
    ) -> list[Outcome]:
        """Makes the calls in one process with an empty environment. `opening` then says how it started."""
        command = [*self.launcher, str(self.binary), str(weights or f"{self.path}.weights"), str(threads)]
        given = b"".join(map(self.request, calls))
        answer = io.BytesIO(subprocess.run(command, input=given, stdout=subprocess.PIPE, env={}, check=True).stdout)

        def integer() -> int:
            return int(struct.unpack("<q", answer.read(8))[0])

        def block() -> bytes:
            return answer.read(integer())

        status, message, self.instruction_set = STATUSES[integer()], block().decode(), block().decode()
        self.opening = Outcome(status, message, 0, {"open": integer() / 1e9})
        outcomes = []
        for call in (call for call in calls if isinstance(call, Call) and status == "ok"):
            outcome = Outcome(STATUSES[integer()], block().decode(), integer(), {})
            outcome.seconds = {name: integer() / 1e9 for name in ("prepare", "first", "best")}
            for m in self.functions[call.function][1]:
                if m.is_written:
                    outcome.written.append(decoded(block(), m.dtype))
                elif m.is_result:
                    shape, values = np.frombuffer(block(), "i8"), decoded(block(), m.dtype)
                    outcome.results.append(values if outcome.status != "ok" or -1 in shape else values.reshape(shape))
            outcomes.append(outcome)
        return outcomes
