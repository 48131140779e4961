"""usage: ocloc.py FOLDER

Builds the programs that LAZULI_OPENCL_DUMP left in FOLDER with Intel's GPU compiler, for three generations of GPU.
Those made for a device with float64 go to the one generation that has it. A register spill is a failure.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

OPTIONS = "-cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt -Werror"


def problem(program, gpu):
    with tempfile.TemporaryDirectory() as folder:
        command = ["ocloc", "compile", "-file", program, "-device", gpu, "-options", OPTIONS, "-out_dir", folder]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return f"{program} on {gpu}: {done.stdout}" if done.returncode or "spill" in done.stdout.lower() else None


def check(folder):
    """Returns the number of kernels and a list of problems."""
    sources = {program.resolve(): program.read_text() for program in Path(folder).glob("*.cl")}
    jobs = [(p, gpu) for p, s in sources.items() for gpu in (["pvc"] if "fp64" in s else ["tgllp", "dg2", "pvc"])]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        problems = list(filter(None, pool.map(lambda job: problem(*job), jobs)))
    return sum(source.count("kernel void") for source in sources.values()), problems


if __name__ == "__main__":
    kernels, problems = check(sys.argv[1])
    print(*problems, f"{kernels} kernels, {len(problems)} problems", sep="\n")
    sys.exit(bool(problems) or not kernels)
