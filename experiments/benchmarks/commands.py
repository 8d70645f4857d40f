"""Whole commands for a class of 30 students, from the shell to the prompt.

    python experiments/benchmarks/commands.py

A first run starts with an empty cache of compiled code. Each figure is the median of three.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import print_header, print_row, timed

JAXKT = Path(sys.executable).with_name("jaxkt")
COMMANDS = [
    "--help",
    "inspect class.csv",
    "fit class.csv --model bkt --out run",
    "report run class.csv --out report.html",
    "report class.csv --out report.html",
    "predict run class.csv --out out.csv",
    "mastery run class.csv --out out.csv",
    "next run class.csv --out out.csv",
    "fit class.csv --model kalman --out kalman",
]


def seconds(command, folder, cache):
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
    quiet = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
    return timed(lambda: subprocess.run([JAXKT, *command.split()], **quiet))[1][0]


def first_and_later(command, folder):
    with tempfile.TemporaryDirectory() as cache:
        return [seconds(command, folder, cache) for _ in range(2)]


with tempfile.TemporaryDirectory() as folder:
    first_and_later("simulate bkt --students 30 --out class.csv", folder)
    print_header("`jaxkt`", "First run, s", "Later runs, s")
    for command in COMMANDS:
        medians = np.median([first_and_later(command, folder) for _ in range(3)], axis=0)
        print_row(f"`{command}`", *(f"{own:.2f}" for own in medians))
