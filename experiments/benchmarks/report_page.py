"""The report for 3,000 students of 130 answers: the time to write it, its size, and the time to open it.

    python experiments/benchmarks/report_page.py

Opening is a whole run of headless Chromium, beside one on an empty page.
"""

import os
import subprocess
import tempfile
from pathlib import Path

from harness import timed

import jaxkt
from jaxkt.simulation import BKTStudents

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync", "--dump-dom"]
FLAGS += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)


def seconds_to_open(page):
    command = ["chromium", *FLAGS, f"--user-data-dir={page.parent / 'profile'}", page.as_uri()]
    return min(timed(lambda: subprocess.run(command, capture_output=True, check=True), 3)[1])


def main():
    data = BKTStudents(students=3000, skills=26, answers=5).simulate(13).data
    model = jaxkt.fit("bkt", data)
    with tempfile.TemporaryDirectory() as folder:
        page, empty = Path(folder, "report.html"), Path(folder, "empty.html")
        _, (writing,) = timed(lambda: jaxkt.report(model, data, page))
        empty.write_text("<p>")
        print(f"Written in {writing:.1f} s, and {page.stat().st_size / 1e6:.1f} MB.")
        print(f"Opened in {seconds_to_open(page):.2f} s; an empty page in {seconds_to_open(empty):.2f} s.")


if __name__ == "__main__":
    main()
