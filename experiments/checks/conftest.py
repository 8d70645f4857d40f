from tests.conftest import real_data  # noqa: F401
