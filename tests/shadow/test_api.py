"""Who may talk to the shadow API, and what it will do for them."""

import asyncio
import time

import aiohttp
import pytest

from autoscaler.model import kinds
from autoscaler.shadow.api import ShadowApi
from autoscaler.shadow.view import ShadowView


@pytest.fixture
async def api():
    view = ShadowView()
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


@pytest.mark.parametrize("turns", range(6))
async def test_stopping_is_silent_when_the_scheduler_hangs_up_on_a_busy_machine(api, caplog, turns):
    """The loop stalls a number of turns after the hang-up, so that any timer of the shutdown fires right then."""
    loop = asyncio.get_running_loop()

    def stall(turns_left):
        if turns_left:
            loop.call_soon(stall, turns_left - 1)
        else:
            time.sleep(0.05)

    async with aiohttp.ClientSession() as session:
        watches = [await session.get(f"{api.url}/api/v1/{kind}?watch=true") for kind in ("nodes", "unknowns")]
        stopping = asyncio.create_task(api.stop())
        for _ in range(10):
            await asyncio.sleep(0)
        for watch in watches:
            watch.close()
        stall(turns)
        await stopping
    await asyncio.sleep(0.05)
    assert caplog.text == ""
