"""Draws the README's picture, of a simulated student under `kalman`: `python docs/make_picture.py`."""

from pathlib import Path

import polars as pl

import jaxkt
from jaxkt.simulation import GrowthStudents

SKILLS = {0: "counting", 1: "adding", 2: "fractions", 3: "decimals"}

answers = GrowthStudents(students=1000, steps=120, skills=4, correlation=0.3).simulate().data.to_polars()
train, test = jaxkt.read(answers.with_columns(pl.col("skill").replace_strict(SKILLS))).split()
table = jaxkt.fit("kalman", train).trajectories(test)
figure = jaxkt.plots.trajectory(table, table["student"][0])
figure.savefig(Path(__file__).parent / "figures/student.png", dpi=100)
