"""What the benchmarks share: a peer in an environment of its own, and jaxkt in a new process."""

import json
import os
import subprocess
import sys
import time
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENVIRONMENTS = HERE / ".peers"
PYBKT_NEEDS = ["numpy<2", "pandas<2.3", "scikit-learn<1.6", "setuptools<70", "wheel", "requests"]
# Each peer's `pip install` commands. Installed plainly, pyBKT is pure Python, and no fair peer for speed.
INSTALLS = {
    "pybkt": [
        PYBKT_NEEDS,
        ["--no-cache-dir", "--no-build-isolation", "--no-binary", "pyBKT", "pyBKT==1.4.3"],
    ],
    "pybkt-python": [PYBKT_NEEDS, ["--no-cache-dir", "pyBKT==1.4.3"]],
    "pykt": [["torch==2.13.0"], ["pykt-toolkit==0.0.38"]],
    "catsim": [["catsim==0.21.0"]],
    "mirt": [["mirt==1.2.0"]],
    "theta": [["theta-irt==0.1.1"]],
}


def peer_python(name):
    folder = ENVIRONMENTS / name
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        print(f"Installing {name} in {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True, clear=True)
        for arguments in INSTALLS[name]:
            subprocess.run([python, "-m", "pip", "install", "-q", *arguments], check=True, stdout=sys.stderr)
        ready.touch()
    return python


def peer(name, **job):
    """The figures that `peers/run_NAME.py` prints for a job."""
    return figures(peer_python(name), HERE / "peers" / f"run_{name.removesuffix('-python')}.py", job)


def ours(**job):
    """The figures that `run_jaxkt.py` prints for a job, in a new process with no compilation cache."""
    return figures(sys.executable, HERE / "run_jaxkt.py", job)


def figures(python, script, job):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    command = [python, script, json.dumps(job, default=str)]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment)
    return json.loads(done.stdout.splitlines()[-1])


def timed(work, repeats=1):
    """The last result, and the seconds that each call took."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return result, seconds


def gervet(name, part):
    if "JAXKT_DATA" not in os.environ:
        sys.exit("Set JAXKT_DATA to a folder that holds assist2009_gervet and statics2011_gervet.")
    return Path(os.environ["JAXKT_DATA"]) / f"{name}_gervet" / f"preprocessed_data_{part}.csv.gz"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
