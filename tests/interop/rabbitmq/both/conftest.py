import pytest
from rig import Tolva, rabbitmq


@pytest.fixture
def tolva(tmp_path):
    server = Tolva(tmp_path)
    yield server
    server.kill()


@pytest.fixture(params=["rabbitmq", "tolva"])
def broker(request, tolva):
    if request.param == "tolva":
        tolva.start()
    broker = tolva.broker() if request.param == "tolva" else rabbitmq()
    broker.api("PUT", "vhosts/{}", {})
    yield broker
    broker.hang_up()
    broker.api("DELETE", "vhosts/{}")


@pytest.fixture
def channel(broker):
    return broker.channel()
