import pytest

from jaxkt import read


@pytest.fixture
def save(tmp_path):
    def save(content, name="answers.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read_text(save):
    """Read a table whose lines are given as arguments."""
    return lambda *lines, **options: read(save("\n".join(lines) + "\n"), **options)
