"""Time and peak memory of reading a shuffled CSV log, beside plain pandas.

    python experiments/benchmarks/reading.py [--rows 1000000 10000000] [--ids text] [--times iso]

Each reading runs in a new process. Imports are not timed; the peak is that of the whole process.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def write_log(path: Path, rows: int, ids: str, times: str) -> None:
    """100 answers a student, on 20,000 items of 200 skills, in random order through one year."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    item = random.integers(20_000, size=rows)
    log = pl.DataFrame(
        {
            "student": random.integers(rows // 100, size=rows),
            "item": item,
            "skill": item % 200,
            "correct": random.integers(2, size=rows),
            "timestamp": 1_700_000_000 + random.integers(365 * 86_400, size=rows),
        }
    )
    if ids == "text":
        log = log.with_columns(
            pl.format(f"{name}_{{}}", name).alias(name) for name in ("student", "item", "skill")
        )
    if times == "iso":
        log = log.with_columns(pl.from_epoch("timestamp").dt.to_string("%Y-%m-%d %H:%M:%S"))
    log.write_csv(path)


def with_jaxkt() -> Callable[[Path], int]:
    from jaxkt.data.readers.read import read

    return lambda path: len(read(path))


def with_pandas() -> Callable[[Path], int]:
    import pandas as pd

    def read(path: Path) -> int:
        log = pd.read_csv(path).sort_values(["student", "timestamp"])
        return min(len(pd.factorize(log[name])[0]) for name in ("student", "item", "skill"))

    return read


def measure(prepare: Callable[[], Callable[[Path], int]], path: Path, rows: int) -> tuple[float, float]:
    """Seconds, and gigabytes at the peak."""
    read = prepare()
    start = time.perf_counter()
    found = read(path)
    seconds = time.perf_counter() - start
    if found != rows:
        raise RuntimeError(f"{found} of {rows} rows were read")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds, peak / 1e9


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--ids", choices=["text", "integer"], default="text")
    parser.add_argument("--times", choices=["seconds", "iso"], default="seconds")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest run counts")
    options = parser.parse_args()
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "log.csv")
            in_new_process(write_log, path, rows, options.ids, options.times)
            result: dict[str, Any] = {"rows": rows, "file_gb": round(path.stat().st_size / 1e9, 2)}
            for name, prepare in (("jaxkt", with_jaxkt), ("pandas", with_pandas)):
                runs = [in_new_process(measure, prepare, path, rows) for _ in range(options.repeats)]
                result[f"{name}_seconds"] = round(min(seconds for seconds, _ in runs), 2)
                result[f"{name}_peak_gb"] = round(max(peak for _, peak in runs), 2)
        result["speed_up"] = round(result["pandas_seconds"] / result["jaxkt_seconds"], 1)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
