import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Compiling takes most of the time, so this run's workers and subprocesses share what they compile."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    os.environ["JAXKT_SECRET"] = "for the tests"  # or saving a model would write one to the user's own folder


def pytest_runtest_logreport(report):
    """CI runs the tests twice, and lists in this file those that need not run again."""
    passed = os.environ.get("JAXKT_PASSED_TESTS")
    if passed and report.when == "call" and report.passed and "PYTEST_XDIST_WORKER" not in os.environ:
        with Path(passed).open("a", encoding="utf-8") as file:
            print(report.nodeid, file=file)


def pytest_collection_modifyitems(config, items):
    if passed := os.environ.get("JAXKT_PASSED_TESTS"):
        done = set(Path(passed).read_text(encoding="utf-8").splitlines())
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in done])
        items[:] = [item for item in items if item.nodeid not in done]


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """Each compiled program holds memory maps, and Linux ends a process that passes 65,530 of them."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_text().count("\n") > 25_000:
        import jax

        jax.clear_caches()


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("JAXKT_DATA")
    if not folder:
        pytest.skip("JAXKT_DATA does not name the folder of real data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def one_thread():
    """Small models gain little from more, and on a busy machine threads that wait for each other crawl."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def small_model(one_thread):
    from huggingface_hub import snapshot_download

    from llm_bottleneck import LocalModel
    from tests.llm_bottleneck.helpers import SMALL_MODEL

    # Fetched apart from our own loading, so that a fault there fails and is not skipped.
    try:
        snapshot_download(SMALL_MODEL, allow_patterns=["config.json", "model.safetensors", "tokenizer*"])
    except OSError as error:
        pytest.skip(f"{SMALL_MODEL} cannot be downloaded: {error}")
    return LocalModel(SMALL_MODEL)
