import os
import tempfile

import pytest
from hypothesis import settings

os.environ.setdefault("KICKDRIFT_CACHE_DIR", tempfile.mkdtemp(prefix="kickdrift-tests-"))
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["native", "xla"])
def backend(request):
    return request.param
