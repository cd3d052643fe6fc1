import pytest
from rig import Broker


@pytest.fixture
def unstarted_broker(tmp_path):
    broker = Broker(tmp_path)
    yield broker
    broker.kill()


@pytest.fixture
def broker(unstarted_broker):
    unstarted_broker.start()
    return unstarted_broker


@pytest.fixture
def client(broker):
    return broker.client()
