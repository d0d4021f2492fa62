"""Requests and credentials, against a real API server."""

import asyncio
import base64
import json
import ssl
import time

import pytest
import trustme
from aiohttp import web

from autoscaler.kube import client as client_module
from autoscaler.kube import credentials
from autoscaler.kube.client import ApiError, Client
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.sandbox.builders import make
from benchmarks.relay import Relay, write_kubeconfig
from tests.support import eventually, name_of


def cluster_of(sandbox):
    return {"server": sandbox.plane.target.url, "certificate-authority": str(sandbox.plane.target.certificate)}


async def whoami(client):
    review = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"]


async def token_of(sandbox, account):
    return json.loads((await sandbox.grant(account, {})).read_text())["users"][0]["user"]["token"]


async def test_a_long_list_comes_in_pages(sandbox, relay, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    await sandbox.apply(*(make(kinds.CONFIG_MAP, f"c{i}", meta={"labels": {"a": "b"}}) for i in range(5)))
    async with Client.connect(relay.kubeconfig) as client:
        found = await client.list(kinds.CONFIG_MAP, "default", label_selector="a=b")
    assert [(obj["kind"], obj["metadata"]["name"]) for obj in found] == [("ConfigMap", f"c{i}") for i in range(5)]
    assert len(relay.lists()) == 3


async def test_a_write_whose_answer_is_lost_is_not_sent_again(sandbox, relay):
    async with Client.connect(relay.kubeconfig) as client:
        made = await client.create(kinds.CONFIG_MAP, make(kinds.CONFIG_MAP, "once"))
        relay.after = lambda call: asyncio.sleep(0, result=True)
        with pytest.raises(ClusterError):
            await client.update(kinds.CONFIG_MAP, made | {"data": {"a": "1"}})
    assert [call.method for call in relay.calls] == ["POST", "PUT"]
    assert (await sandbox.target.get(kinds.CONFIG_MAP, "default", "once"))["data"] == {"a": "1"}


async def test_the_guard_stops_every_write_and_no_read(relay):
    def refuse():
        raise ClusterError("not the leader")

    async with Client.connect(relay.kubeconfig) as client:
        client.write_guard = refuse
        obj = make(kinds.CONFIG_MAP, "x", "default")
        for write in (
            client.create(kinds.CONFIG_MAP, obj),
            client.update(kinds.CONFIG_MAP, obj),
            client.patch(kinds.CONFIG_MAP, "default", "x", {}),
            client.delete(kinds.CONFIG_MAP, "default", "x"),
            client.evict("default", "x"),
        ):
            with pytest.raises(ClusterError, match="not the leader"):
                await write
        with pytest.raises(ApiError) as missing:
            await client.get(kinds.CONFIG_MAP, "default", "x")
    assert (missing.value.status, missing.value.reason) == (404, "NotFound")
    assert [call.method for call in relay.calls] == ["GET"]


async def test_status_429_is_tried_again_but_not_for_an_eviction(sandbox, relay):
    await sandbox.add_pool("p", replicas=1)
    await sandbox.deploy("web", 1)
    name = name_of((await sandbox.wait_for_pods("web", 1))[0])
    await sandbox.apply(make(kinds.BUDGET, "b", spec={"minAvailable": 1, "selector": {}}))

    async def counted():
        return (await sandbox.target.get(kinds.BUDGET, "default", "b"))["status"]["currentHealthy"]

    await eventually(counted)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    async with Client.connect(relay.kubeconfig) as client:
        with pytest.raises(ApiError, match=r"429 .*disruption budget"):
            await client.evict("default", name)
        assert len(relay.calls) == 1
        with pytest.raises(ApiError, match="429"):
            await client.request("POST", kinds.POD.path("default", name) + "/eviction", eviction, attempts=3)
        assert len(relay.calls) == 1 + 3


@pytest.mark.parametrize(("method", "status"), [("GET", 429), ("GET", 503), ("POST", 429)])
async def test_retry_after_is_waited_out(relay, method, status):
    arrivals = []

    async def busy_once(call):
        arrivals.append(time.monotonic())
        return web.Response(status=status, headers={"Retry-After": "1"}) if len(arrivals) == 1 else None

    relay.answers["configmaps"] = busy_once
    body = make(kinds.CONFIG_MAP, "patient") if method == "POST" else None
    async with Client.connect(relay.kubeconfig) as client:
        assert (await client.request(method, kinds.CONFIG_MAP.path("default"), body))["kind"].startswith("ConfigMap")
    first, second = arrivals
    assert second - first >= 1


async def test_a_rotated_token_file_is_read_again(sandbox, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("expired\n")
    async with Client.connect(write_kubeconfig(tmp_path / "k", cluster_of(sandbox), {"tokenFile": "token"})) as client:
        with pytest.raises(ApiError, match="401"):
            await whoami(client)
        monkeypatch.setattr(credentials, "_RELOAD_AFTER", 0)
        (tmp_path / "token").write_text(await token_of(sandbox, "first"))
        assert (await whoami(client)).endswith(":first")
        (tmp_path / "token").write_text(await token_of(sandbox, "second"))
        assert (await whoami(client)).endswith(":second")
        (tmp_path / "token").unlink()
        assert (await whoami(client)).endswith(":second")


async def test_a_client_certificate_and_a_rotated_ca_bundle(sandbox, tmp_path):
    old, new = trustme.CA(), trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.verify_mode = ssl.CERT_REQUIRED
    new.issue_cert("api.example").configure_cert(tls)
    new.configure_trust(tls)
    mine = new.issue_cert("me.example")
    mine.private_key_pem.write_to_path(tmp_path / "key")
    certificate = base64.b64encode(mine.cert_chain_pems[0].bytes()).decode()
    user = {"token": sandbox.plane.target.token, "client-certificate-data": certificate, "client-key": "key"}
    old.cert_pem.write_to_path(tmp_path / "ca")
    async with Relay(sandbox.plane.target, tls) as relay:
        cluster = {"server": relay.url, "certificate-authority": "ca", "tls-server-name": "api.example"}
        async with Client.connect(write_kubeconfig(tmp_path / "k", cluster, user)) as client:
            with pytest.raises(ClusterError, match="certificate verify failed"):
                await whoami(client)
            new.cert_pem.write_to_path(tmp_path / "ca", append=True)
            assert await whoami(client) == "admin"


async def test_a_kubeconfig_that_impersonates_does_not_get_its_users_own_rights(sandbox, tmp_path):
    user = {"token": sandbox.plane.target.token, "as": "viewer"}
    async with Client.connect(write_kubeconfig(tmp_path / "k", cluster_of(sandbox), user)) as client:
        assert await whoami(client) == "viewer"


async def test_in_a_pod_the_service_account_is_used(sandbox, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(await token_of(sandbox, "mounted"))
    (tmp_path / "namespace").write_text("shoot--a--b")
    (tmp_path / "ca.crt").write_bytes(sandbox.plane.target.certificate.read_bytes())
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(sandbox.plane.target.port))
    async with Client.connect(None) as client:
        assert (client.namespace, await whoami(client)) == ("shoot--a--b", "system:serviceaccount:kube-system:mounted")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "current-context is not set"),
        ("- a", "not a kubeconfig"),
        ("users:\n- user: {token: hunter2 : : }\n", ":2: not a kubeconfig"),
        ("current-context: gone", "no context named 'gone'"),
    ],
)
def test_a_broken_kubeconfig_is_named_and_never_quoted(tmp_path, text, cause):
    (tmp_path / "k").write_text(text)
    with pytest.raises(InputError, match=cause) as error:
        Client.connect(tmp_path / "k")
    assert str(tmp_path / "k") in str(error.value) and "hunter2" not in str(error.value)


async def test_a_token_of_several_lines_is_named_and_never_quoted(sandbox, tmp_path):
    file = write_kubeconfig(tmp_path / "k", cluster_of(sandbox), {"token": "hunter2\nx"})
    with pytest.raises(InputError, match="the token has a line break") as error:
        async with Client.connect(file) as client:
            await whoami(client)
    assert str(tmp_path / "k") in str(error.value) and "hunter2" not in str(error.value)
