from tests.conftest import one_thread, real_data, small_model  # noqa: F401
