import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("JAXKT_DATA")
    if not folder:
        pytest.skip("JAXKT_DATA does not name the folder of real data sets")
    return Path(folder)
