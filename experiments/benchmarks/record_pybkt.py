"""Record pyBKT's fitted parameters and predictions for each of its variants, for the tests to match.

    python experiments/benchmarks/record_pybkt.py

This uses its pure Python build. The C++ core of 1.4.3 filters every class with the first class's values.
"""

import json
import tempfile
from pathlib import Path

import polars as pl
from harness import HERE, peer

from jaxkt.simulation import BKTStudents

VARIANTS = {
    "plain": {},
    "forgets": {"forgets": True},
    "multigs": {"multigs": "item_id"},
    "multilearn": {"multilearn": "item_id"},
    "multipair": {"multipair": "item_id"},
    "multiprior": {"multiprior": "room"},
    "together": {"multigs": "item_id", "multilearn": "item_id", "forgets": True},
}

students = BKTStudents(students=40, skills=2, answers=6, items_a_skill=2, forgets=True)
answers = students.simulate(seed=0).data.to_polars()
answers = answers.select(
    "correct", user_id="student", item_id="item", skill_id="skill", room=pl.col("student") % 2
)
record = {"answers": answers.to_dict(as_series=False), "variants": {}}
with tempfile.TemporaryDirectory() as folder:
    answers.write_csv(Path(folder) / "answers.tsv", separator="\t")
    for name, settings in VARIANTS.items():
        figures = peer("pybkt-python", train=Path(folder) / "answers.tsv", settings=settings, in_full=True)
        record["variants"][name] = {key: figures[key] for key in ("parameters", "predictions")}
target = HERE.parents[1] / "tests" / "models" / "pybkt_1.4.3.json"
target.write_text(json.dumps(record, separators=(",", ":")) + "\n")
