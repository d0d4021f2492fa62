"""Who may talk to the shadow API, and what it will do for them."""

import aiohttp
import pytest

from autoscaler.model import kinds
from autoscaler.shadow.api import ShadowApi
from autoscaler.shadow.view import View


@pytest.fixture
async def api():
    view = View()
    view.put(kinds.NODE, {"metadata": {"name": "n1"}})
    api = ShadowApi(view, listener=None)
    await api.start()
    yield api
    await api.stop()


async def call(method, url):
    async with aiohttp.ClientSession() as session, session.request(method, url, json={}) as answer:
        return answer.status, await answer.text()


@pytest.mark.parametrize("credentials", ["", "scheduler:guess@", "scheduler:@"])
@pytest.mark.parametrize(
    ("method", "path"),
    [("GET", "/api/v1/nodes"), ("POST", "/api/v1/namespaces/default/pods/web/binding"), ("POST", "/ask")],
)
async def test_a_caller_without_the_token_is_refused(api, credentials, method, path):
    status, body = await call(method, f"http://{credentials}127.0.0.1:{api.port}{path}")
    assert status == 401
    assert "n1" not in body


async def test_the_token_opens_the_view_but_no_secrets_and_no_other_writes(api):
    assert '"name":"n1"' in (await call("GET", f"{api.url}/api/v1/nodes"))[1]
    assert (await call("GET", f"{api.url}/api/v1/secrets"))[0] == 404
    assert (await call("DELETE", f"{api.url}/api/v1/nodes/n1"))[0] == 403
    assert (await call("POST", f"{api.url}/api/v1/namespaces/default/pods/web/binding"))[0] == 400
