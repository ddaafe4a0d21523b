import os

import pytest
from serving import KEY, script, serve

os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"


@pytest.fixture(scope="session")
def server():
    with serve(script("calls"), "--max-seq", "2048", key=KEY) as running:
        yield running


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def streamed(request):
    return request.param
