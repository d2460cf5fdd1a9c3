import pytest

from offtake.testing.proxy import Proxy


@pytest.fixture
def proxy(postgres):
    with Proxy(postgres.port) as proxy:
        yield proxy
