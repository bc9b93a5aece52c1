import contextlib

import pytest

from tests.web.tenant.served import Served


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda **http: stack.enter_context(contextlib.closing(Served(**http)))


@pytest.fixture
def served(serve):
    return serve()
