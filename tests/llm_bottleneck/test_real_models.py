import os
import socket
import subprocess
import sys
import time
import warnings
from contextlib import suppress

import pytest

import jaxkt
from llm_bottleneck import Direct, LanguageBottleneck
from tests.llm_bottleneck.helpers import SMALL_MODEL, needs_extra, students

pytestmark = needs_extra


def compared(model, data):
    models = {"lbm": LanguageBottleneck(model, budget=12), "direct": Direct(model)}
    return jaxkt.compare(models, data, data, seen=3, targets=3)


@pytest.mark.slow
def test_a_real_model_runs_on_the_arithmetic_students(small_model):
    table = compared(small_model, students(2))
    assert table["answers"].to_list() == [6, 6] and table["log_loss"].is_between(0.1, 3).all()
    assert table["summaries"][0] == 2 and 0 < table["reply_tokens"][0] <= 2 * 12


@pytest.mark.slow
def test_a_real_model_runs_on_real_questions(small_model, real_data):
    with warnings.catch_warnings(action="ignore"):
        data = jaxkt.read(real_data / "dbe_kt22" / "responses.csv.gz", text_column="question_rich_text")
    table = compared(small_model, data.take(data.student < 2))
    assert table["answers"].to_list() == [6, 6] and not table["hard_answers"].any()


@pytest.fixture
def transformers_server(tmp_path, small_model):
    for name in ("fastapi", "uvicorn"):
        pytest.importorskip(name, reason=f"transformers serve needs {name}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "transformers.cli.transformers",
        "serve",
        SMALL_MODEL,
        "--dtype",
        "float32",
    ]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    log = tmp_path / "server.log"
    with log.open("w") as stream:
        process = subprocess.Popen(
            command, stdout=stream, stderr=stream, env=os.environ | {"OMP_NUM_THREADS": "1"}
        )
    try:
        for _ in range(900):
            assert process.poll() is None, log.read_text()
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_a_real_server_agrees_with_the_same_model_here(small_model, transformers_server):
    served = LanguageBottleneck(SMALL_MODEL, endpoint=transformers_server, budget=12, concurrency=2)
    here, data = LanguageBottleneck(small_model, budget=12), students(2)
    assert served.summarize(data, seen=4).equals(here.summarize(data, seen=4))
    assert served.usage["prompt_tokens"] == here.usage["prompt_tokens"]
    asked = "Adds well.", ["What is 1 + 1?", "What is 2 - 9?"]
    assert ((served.decode(*asked) > 0.5) == (here.decode(*asked) > 0.5)).all()
