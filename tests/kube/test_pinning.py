"""A client stays with the cluster that it began with, and sends it no other cluster's credentials."""

import json
import os
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from autoscaler.kube import credentials, sources
from autoscaler.kube.client import ApiError, Client


@pytest.fixture(autouse=True)
def reload_always(monkeypatch):
    monkeypatch.setattr(credentials, "_RELOAD_AFTER", 0)


@asynccontextmanager
async def echo(name):
    async def answer(request):
        token = request.headers["Authorization"].removeprefix("Bearer ")
        return web.json_response({"server": name, "token": token}, status=401 if token == "expired" else 200)

    async with RawTestServer(answer) as server:
        yield str(server.make_url(""))


@pytest.fixture
async def config():
    """A kubeconfig of two clusters, whose current context is `home`."""
    async with echo("home") as home, echo("away") as away:
        servers = {"home": home, "away": away}
        yield {
            "current-context": "home",
            "contexts": [{"name": n, "context": {"cluster": n, "user": n, "namespace": n}} for n in servers],
            "clusters": [{"name": n, "cluster": {"server": url}} for n, url in servers.items()],
            "users": [{"name": n, "user": {"token": f"{n}-1"}} for n in servers],
        }


def entry(config, section, name):
    return next(found[section] for found in config[section + "s"] if found["name"] == name)


def write(path, config):
    path.write_text(json.dumps(config))
    return path


async def seen(client):
    answer = await client.request("GET", "/")
    return answer["server"], answer["token"], client.namespace


async def test_another_current_context_or_namespace_is_not_followed_but_a_new_token_is(config, tmp_path):
    async with Client.connect(write(tmp_path / "k", config)) as client:
        entry(config, "user", "home")["token"] = "home-2"
        entry(config, "context", "home")["namespace"] = "other"
        write(tmp_path / "k", config | {"current-context": "away"})
        async with client.twin() as twin:
            assert await seen(client) == await seen(twin) == ("home", "home-2", "home")


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda c: c["contexts"].pop(0), id="context deleted"),
        pytest.param(lambda c: entry(c, "context", "home").update(cluster="away"), id="other cluster"),
        pytest.param(lambda c: entry(c, "context", "home").update(user="away"), id="other user"),
        pytest.param(lambda c: entry(c, "cluster", "home").update(entry(c, "cluster", "away")), id="other server"),
        pytest.param(
            lambda c: entry(c, "cluster", "home").update({"proxy-url": entry(c, "cluster", "away")["server"]}),
            id="other proxy",
        ),
        pytest.param(lambda c: entry(c, "cluster", "home").update({"tls-server-name": "away"}), id="other name"),
        pytest.param(lambda c: c.clear(), id="emptied"),
    ],
)
async def test_a_context_that_leads_elsewhere_gives_no_credentials_until_it_is_back(config, tmp_path, edit):
    async with Client.connect(write(tmp_path / "k", config)) as client:
        edited = json.loads(json.dumps(config))
        entry(edited, "user", "home")["token"] = "foreign"
        edit(edited)
        write(tmp_path / "k", edited)
        assert await seen(client) == ("home", "home-1", "home")
        entry(config, "user", "home")["token"] = "home-2"
        write(tmp_path / "k", config)
        assert await seen(client) == ("home", "home-2", "home")


async def test_the_token_file_of_a_replaced_kubeconfig_is_not_sent_even_after_a_refusal(config, tmp_path):
    entry(config, "user", "home")["tokenFile"] = "token"
    (tmp_path / "token").write_text("expired")
    async with Client.connect(write(tmp_path / "k", config)) as client:
        entry(config, "cluster", "home").update(entry(config, "cluster", "away"))
        write(tmp_path / "k", config)
        (tmp_path / "token").write_text("foreign")
        with pytest.raises(ApiError, match=r"401 .*cluster 'home' has another server"):
            await seen(client)


async def test_an_earlier_file_in_kubeconfig_cannot_take_over_a_name(config, tmp_path, monkeypatch):
    first, second = write(tmp_path / "first", {"current-context": "home"}), write(tmp_path / "second", config)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "absent", first, second])))
    async with Client.connect(None) as client:
        write(first, {"current-context": "away", "users": [{"name": "home", "user": {"token": "foreign"}}]})
        entry(config, "user", "home")["token"] = "home-2"
        write(second, config)
        assert await seen(client) == ("home", "home-2", "home")


async def test_a_relative_path_survives_a_change_of_folder(config, tmp_path, monkeypatch):
    write(tmp_path / "k", config)
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    async with Client.connect((tmp_path / "k").relative_to(tmp_path)) as client:
        entry(config, "user", "home")["token"] = "foreign"
        write(tmp_path / "other" / "k", config)
        monkeypatch.chdir(tmp_path / "other")
        assert await seen(client) == ("home", "home-1", "home")


async def test_the_control_context_is_fixed_before_the_target_signs_in(config, tmp_path):
    control, switched = write(tmp_path / "control", config), config | {"current-context": "away"}
    version = "client.authentication.k8s.io/v1"
    issued = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "t"}})
    script = f"cp {write(tmp_path / 'switched', switched)} {control}; echo '{issued}'"
    entry(config, "user", "home")["exec"] = {"apiVersion": version, "command": "sh", "args": ["-c", script]}
    async with sources.connect(write(tmp_path / "target", config), control, None) as (_, client, namespace):
        assert json.loads(control.read_text())["current-context"] == "away"
        assert (await seen(client), namespace) == (("home", "home-1", "home"), "home")
