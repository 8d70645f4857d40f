"""Saves a small model, student and cohort of each kind, which every later release must open.

    python -m tests.make_saved

Run it when the format's version rises or a model is added. It never replaces what an archive holds.
"""

import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import jaxkt
from jaxkt import testing
from jaxkt.api.fitted.filter import FittedFilter
from jaxkt.documents import VERSION

FOLDER = Path(__file__).parent / "saved"
HALF = 20  # the answers that live students have given


def observed(model, live, columns):
    """What a model and its live students say of the contract's students."""
    case = testing.Case(model, columns)
    found = {
        "predictions": case.predict(columns),
        "parameters": np.nansum(model.parameters()["value"].to_numpy()),
    }
    if live:
        student, cohort = live
        later = case.rows(case.data.position >= HALF)
        found["cohort"] = cohort.update(later)
        for answer in answers(case, "student-3")[HALF : HALF + 2]:
            student = student.update(**answer)
        found["student"] = student.predict([answer["item"]])
    return {name: np.asarray(values).tolist() for name, values in found.items()}


def answers(case, student):
    own = case.rows(case.columns["student"] == student)
    names = {"skills" if name == "skill" else name: name for name in own if name != "student"}
    return [{key: own[name][row].item() for key, name in names.items()} for row in range(len(own["item"]))]


def opened(folder, definition=None):
    model = jaxkt.load(folder / "model", definition)
    return model, [model.restore(folder / name) for name in ("student", "cohort") if (folder / name).exists()]


def save(case, folder):
    case.fitted.save(folder / "model")
    if isinstance(case.fitted, FittedFilter):
        student, cohort = case.fitted.start(), case.fitted.cohort()
        for answer in answers(case, "student-3")[:HALF]:
            student = student.update(**answer)
        student.save(folder / "student")
        cohort.update(case.rows(case.data.position < HALF))
        cohort.save(folder / "cohort")
    found = observed(*opened(folder, case.fitted.model.definition), case.columns)
    (folder / "expected.json").write_text(json.dumps(found))


def kinds():
    from tests.test_contract import MODELS

    for name, model in MODELS.items():
        yield name, lambda folder, model=model: save(testing.Case.of(model), folder)

    def posterior(folder):
        case = testing.Case.of("bkt")
        train = testing.table_of(testing.training_columns(()))
        save(testing.Case(jaxkt.posterior(case.fitted, train, draws=8), case.columns), folder)

    yield "posterior", posterior
    data = jaxkt.simulation.Arithmetic(students=3).simulate().data
    for name, settings in (("lbm", {"budget": 9}), ("direct", {"constructs": True})):
        yield (
            name,
            lambda folder, name=name, own=settings: jaxkt.fit(name, data, **own).save(folder / "model"),
        )


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    with zipfile.ZipFile(FOLDER / f"version-{VERSION}.zip", "a", zipfile.ZIP_DEFLATED) as archive:
        held = {name.partition("/")[0] for name in archive.namelist()}
        for name, make in kinds():
            with tempfile.TemporaryDirectory() as folder:
                if name not in held:
                    make(Path(folder) / name)
                for file in filter(Path.is_file, sorted(Path(folder).rglob("*"))):
                    archive.write(file, file.relative_to(folder))
