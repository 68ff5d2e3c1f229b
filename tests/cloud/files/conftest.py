import pytest

from streamgrid.cloud.files import read


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    """Reads `content` as a file with the given suffix. Lasts across a property test's examples."""
    folder = tmp_path_factory.mktemp("load")

    def load(suffix, content, **options):
        path = folder / f"cloud{suffix}"
        path.unlink(missing_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path, **options)

    return load
