"""What the tests of each way to install share."""

import os
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_demo(output):
    graph, plan, result = re.fullmatch(r"== graph ==(.*)== plan ==(.*)== result ==(.*)", output, re.DOTALL).groups()
    assert "contract" in graph and plan.strip()
    assert result.split() == "167 1 211 1 215 1 211 1 271".split()


def commit_working_tree(copy):
    """Makes a git repository of it, so that work not yet committed is tested too. Returns the commit."""
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    for command in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Sources"]:
        run("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", *command, cwd=copy)
    return run("git", "rev-parse", "HEAD", cwd=copy).strip()


def check_cmake_project(folder, prefix, *options, cmake="cmake", **variables):
    shutil.copy(ROOT / "examples/demo.c", folder)
    (folder / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.19)
        project(user C)
        foreach(unfit 99 0.99 0.0.1...0.0.2)
            find_package(lazuli ${unfit} QUIET)
            if(lazuli_FOUND)
                message(FATAL_ERROR "it passed for version ${unfit}")
            endif()
        endforeach()
        find_package(lazuli 0.1...<99 REQUIRED)
        find_package(lazuli 0.1 REQUIRED)
        add_executable(user demo.c)
        target_link_libraries(user lazuli::lazuli m)""")
    run(cmake, "-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", *options, cwd=folder, **variables)
    run(cmake, "--build", "build", cwd=folder, **variables)
    check_demo(run(folder / "build/user"))
