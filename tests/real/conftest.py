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
    def start(*, wait=True, **options):
        provider = rig.enter(RealProvider(rig, release, **options))
        return provider.wait_ready() if wait else provider

    started = []
    yield lambda **options: started.append(start(**options)) or started[-1]
    # Shown only if the test fails.
    for provider in started:
        print(*(line[:300] for line in provider.container.lines[-60:]), sep="\n")
