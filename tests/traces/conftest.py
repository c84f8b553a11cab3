import pytest

from phased.traces.counters import read_counters


@pytest.fixture
def read(tmp_path):
    """Reads text or bytes as a file."""

    def read(content):
        path = tmp_path / "trace"
        path.unlink(missing_ok=True)  # rewriting a file makes ext4 flush it
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_counters(path)

    return read
