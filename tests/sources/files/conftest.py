from datetime import datetime

import pytest
from msgspec.structs import replace

from akash_ext import Config, Host
from tests.sources.files.inputs import NOW


@pytest.fixture(scope="session")
def host():
    return Host(Config())


@pytest.fixture
def check(host, save):
    """The report on files with these contents."""
    return lambda *contents: host.check(map(save, contents), now=datetime.fromisoformat(NOW))


@pytest.fixture
def judged(check):
    """The same, without what it says of the files themselves."""
    return lambda *contents: replace(check(*contents), read=(), unread=())
