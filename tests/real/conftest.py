import pytest

from tests.real.provider import RealProvider, real_rig
from tests.real.releases import releases


@pytest.fixture(params=releases(), ids=lambda release: release.version)
def release(request):
    return request.param


@pytest.fixture
def rig():
    with real_rig() as rig:
        yield rig


@pytest.fixture
def start_provider(rig, release):
    started = []

    def start(**options):
        started.append(rig.enter(RealProvider(rig, release, **options)))
        return started[-1].wait_ready()

    yield start
    # Shown only if the test fails.
    for provider in started:
        print(*(line[:300] for line in provider.container.lines[-60:]), sep="\n")
