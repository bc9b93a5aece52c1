import itertools
from datetime import datetime

import pytest

from akash_ext import Config, Host

from .inputs import NOW


@pytest.fixture
def save(tmp_path):
    numbers = itertools.count(1)

    def save(content):
        path = tmp_path / f"saved-{next(numbers)}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(scope="session")
def host():
    return Host(Config())


@pytest.fixture
def check(host, save):
    """The report on files with these contents."""
    return lambda *contents: host.check(map(save, contents), now=datetime.fromisoformat(NOW))
