import pytest
from rig import LANGUAGES, Rig


@pytest.fixture(params=LANGUAGES)
def rig(request, tmp_path):
    rig = Rig(tmp_path, request.param)
    try:
        rig.start()
        yield rig
    finally:
        rig.stop()
