import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from jaxkt import InputError, datasets

CONTENT = b"student,item,correct\na,q,1\n"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder that a local server offers in place of the real source."""
    (tmp_path / "site").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("JAXKT_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("JAXKT_DATASETS", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield tmp_path / "site"
    server.shutdown()
    server.server_close()


@pytest.fixture
def offered(site, save, monkeypatch):
    checksums = {"a.csv": hashlib.sha256(CONTENT).hexdigest()}
    tiny = datasets.Dataset(
        "tiny", "One answer", "A school", "Research only", "data", {"train": "a.csv"}, checksums
    )
    monkeypatch.setitem(datasets.CATALOGUE, "tiny", tiny)
    return save(CONTENT, "site/data/a.csv")


def test_a_download_is_credited_cached_and_repaired(offered, capsys):
    assert len(datasets.load("tiny")["train"]) == 1
    assert "Credit: A school\n  Terms: Research only" in capsys.readouterr().err
    datasets.fetch("tiny")["train"].write_text("damaged")
    assert datasets.fetch("tiny")["train"].read_bytes() == CONTENT
    offered.unlink()
    assert datasets.fetch("tiny")["train"].read_bytes() == CONTENT


def test_a_failed_download_leaves_nothing(offered, tmp_path):
    offered.write_text("tampered")
    with pytest.raises(InputError, match="checksum"):
        datasets.fetch("tiny")
    offered.unlink()
    with pytest.raises(InputError, match="404"):
        datasets.fetch("tiny")
    assert not list((tmp_path / "cache" / "tiny").iterdir())


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match="assist2009_gervet"):
        datasets.info("assist")


@pytest.mark.parametrize("name", datasets.names())
def test_the_real_files_match_their_checksums_and_descriptions(real_data, site, save, name):
    dataset = datasets.info(name)
    for file in (real_data / name).iterdir():
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        save(content, f"site/{dataset.folder}/{file.name.removesuffix('.gz')}")
    parts = datasets.load(name).values()
    assert f" {sum(map(len, parts)):,} answers" in dataset.description
    assert {part.bank.has_items for part in parts} == {"skills only" not in dataset.description}
