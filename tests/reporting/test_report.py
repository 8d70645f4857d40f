import base64
import html
import os
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import jaxkt
from jaxkt.data.vocabulary import Categories, Vocabulary
from jaxkt.errors import InputError
from tests.helpers import fit

SCRIPT, MATHS = "</script><script>document.title='run'</script>", r"$x^2$ $\oops{$"
STRUGGLER, NEWCOMER = "<img src=x onerror=\"document.title='run'\">", "newcomer"


@pytest.fixture(scope="module")
def data():
    """Students 0 to 39 learn. Item 3 is keyed the wrong way round."""
    rng, rows = np.random.default_rng(0), []
    for student, learnt in enumerate(rng.integers(-8, 16, 40)):
        for answer in range(24):
            item = answer * 5 % 8
            right = (rng.random() < (0.95 if answer >= learnt else 0.1)) != (item == 3)
            rows.append((str(student), item, (SCRIPT, MATHS)[item % 2], right))
    rows += [(STRUGGLER, 0, SCRIPT, False)] * 9 + [(NEWCOMER, 0, SCRIPT, False)]
    student, item, skill, correct = map(np.array, zip(*rows, strict=True))
    data = jaxkt.from_arrays(student=student, item=item, skill=skill, correct=correct)
    return replace(data, groups={"<b>side": Categories(np.arange(42) % 2, Vocabulary.of(["_a", MATHS]))})


@pytest.fixture(scope="module")
def model(data):
    return fit("bkt", data)


@pytest.fixture(scope="module")
def page(model, data, tmp_path_factory):
    jaxkt.report(model, data, path := tmp_path_factory.mktemp("report") / "class.html", title="<i>7b")
    return path


def texts_in_pictures(page):
    pictures = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page.read_text())
    return [text for one in pictures for text in ElementTree.fromstring(base64.b64decode(one)).itertext()]


def test_standings_tell_need_from_thin_evidence(model, data):
    table = jaxkt.standings(model, data)
    assert table.filter(student=STRUGGLER).select("answers", "right", "standing").rows() == [
        (9, 0, "needs help")
    ]
    assert table.filter(student=NEWCOMER)["standing"].to_list() == ["too little evidence"]
    assert (
        table["answers"].sum() == len(data) and (table.filter(standing="secure")["p_mastered"] >= 0.8).all()
    )


def test_a_wrong_key_is_flagged_and_curves_count_each_answer(model, data):
    assert jaxkt.item_quality(data).filter(pl.col("flag").str.contains("answer key"))["item"].to_list() == [3]
    first = jaxkt.learning_curves(model, data).filter(skill=SCRIPT, answer=1).row(0, named=True)
    assert (first["students"], first["share_right"]) == (42, pytest.approx(data.correct[data.starts].mean()))


def test_names_stay_text_and_nothing_is_fetched(page):
    source = page.read_text()
    assert SCRIPT not in source and STRUGGLER not in source and "<i>" not in source and "<b>" not in source
    assert not re.search(r'(src|href)="(?!data:|#)', source)
    assert MATHS in texts_in_pictures(page) and SCRIPT[:20] in "".join(texts_in_pictures(page))


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_browser_lists_the_students_and_draws_their_bands(page, tmp_path):
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path}", "--dump-dom"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)

    def listed(query):
        dom = subprocess.run(
            ["chromium", *flags, page.as_uri() + query], capture_output=True, text=True, timeout=60
        ).stdout
        assert "<title>&lt;i&gt;7b</title>" in dom
        return re.search(r'<table id="list">.*?</table>', dom, re.DOTALL)[0]

    everyone = listed("")
    assert (
        everyone.count('class="name"') == 15
        and "<img" not in everyone
        and STRUGGLER in html.unescape(everyone)
    )
    assert listed("?student=7").count("<polygon") == 2


def test_each_plot_is_a_function(model, data):
    (axes,) = jaxkt.plots.trajectory(model.trajectories(data), STRUGGLER).axes
    assert axes.lines[0].get_ydata()[-1] == pytest.approx(
        model.mastery(data).filter(student=STRUGGLER, skill=SCRIPT)["mean"][0]
    )
    figure = jaxkt.plots.calibration(jaxkt.calibration(model, data, "<b>side"))
    assert [text.get_text() for text in figure.axes[0].get_legend().texts] == ["_a", MATHS]
    figure.draw_without_rendering()
    with pytest.raises(InputError, match="no steps of the student"):
        jaxkt.plots.trajectory(model.trajectories(data), "nobody")


def test_a_comparison_is_a_page_too(model, data, tmp_path):
    table = jaxkt.compare(
        {}, data, data, predictions={SCRIPT: model.predict(data), MATHS: np.full(len(data), 0.6)}
    )
    jaxkt.report_comparison(table, page := tmp_path / "models.html")
    assert f"{table['auc'][0]:.4f}" in page.read_text() and SCRIPT not in page.read_text()
    assert MATHS in texts_in_pictures(page)
    with pytest.raises(InputError, match="a web page"):
        jaxkt.report(model, data, tmp_path / "answers.csv")
