import gc

import numpy as np
import pytest

from jaxkt import InputError, documents

FORMAT = documents.FolderFormat("model", "arrays")


def random_arrays(count, size):
    random = np.random.default_rng(0)
    return {f"a.{place}": random.integers(256, size=size, dtype=np.uint8) for place in range(count)}


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_gives_one_error_and_no_other_output(tmp_path, caplog):
    resource = pytest.importorskip("resource")
    FORMAT.write(tmp_path, {"which": "old"}, {"ones": np.ones(3)})
    before = sorted(tmp_path.rglob("*"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        with pytest.raises(InputError, match="File too large"):
            FORMAT.write(tmp_path, {"which": "new"}, random_arrays(10, 400_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    gc.collect()
    assert not caplog.records
    assert sorted(tmp_path.rglob("*")) == before
    content, arrays = FORMAT.read(tmp_path)
    assert content["which"] == "old"
    np.testing.assert_equal(arrays, {"ones": np.ones(3)})


@pytest.mark.parametrize(("count", "size"), [(1, 1), (100, 10), (3, 500_000)])
def test_orbax_needs_no_more_room_than_is_tried_first(tmp_path, count, size):
    FORMAT.write(tmp_path, {}, random_arrays(count, size))
    used = sum(file.stat().st_size for file in tmp_path.glob("arrays-*/**/*") if file.is_file())
    assert (
        count * size
        < used
        <= documents.ORBAX_BYTES_A_FOLDER + count * (size + documents.ORBAX_BYTES_AN_ARRAY)
    )
