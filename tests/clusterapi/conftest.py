"""Here `sandbox` has the stand-in for Cluster API, with a management cluster of its own."""

import pytest

from tests.clusterapi.support import virtual_sandbox
from tests.support import is_virtual_case


@pytest.fixture
def open_sandbox(request):
    if is_virtual_case(request.node):
        return virtual_sandbox
    return request.getfixturevalue("shared_cluster_api_plane").sandbox
