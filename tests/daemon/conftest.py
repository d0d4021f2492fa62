import pytest


@pytest.fixture
def start_relayed(start_daemon, relay):
    """Like `start_daemon`, with every request going through the `relay`."""
    return lambda *flags, **more: start_daemon(*flags, target=relay.kubeconfig, control=relay.kubeconfig, **more)
