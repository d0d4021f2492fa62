"""Credential plugins and auth providers."""

import asyncio
import base64
import json
import logging
import ssl
import sys

import psutil
import pytest
import trustme
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from autoscaler.kube import credentials, plugins
from autoscaler.kube.client import Client
from autoscaler.model.errors import ClusterError, InputError
from benchmarks.relay import write_kubeconfig
from tests.support import eventually, execute, is_alive

VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture
async def cluster():
    """A server that answers with the token that it was sent."""

    async def answer(request):
        return web.json_response({"token": request.headers["Authorization"].removeprefix("Bearer ")})

    async with RawTestServer(answer) as server:
        yield {"server": str(server.make_url(""))}


async def token_sent(client):
    return (await client.request("GET", "/"))["token"]


def shell(script, **settings):
    return {"exec": {"apiVersion": VERSION, "command": "sh", "args": ["-c", script], **settings}}


def printing(**status):
    return f"echo '{json.dumps({'apiVersion': VERSION, 'kind': 'ExecCredential', 'status': status})}'"


def hanging(pid_file):
    return f"sleep 600 & echo $! > {pid_file}; wait"


async def hung_process(pid_file):
    await eventually(lambda: pid_file.exists() and pid_file.read_text())
    return psutil.Process(int(pid_file.read_text()))


@pytest.mark.parametrize(("expiry", "runs"), [("2999-01-01T00:00:00Z", 1), ("2001-01-01T00:00:00Z", 3)])
async def test_a_plugin_runs_again_only_when_its_token_expires(sandbox, tmp_path, monkeypatch, capfd, expiry, runs):
    monkeypatch.setattr(credentials, "_RELOAD_AFTER", 0)
    server = sandbox.plane.target
    script = f'echo "$KUBERNETES_EXEC_INFO" >> {tmp_path}/runs; echo "sign in on port $PORT" >&2; '
    script += printing(token=server.token, expirationTimestamp=expiry)
    user = shell(script, env=[{"name": "PORT", "value": 8000}], provideClusterInfo=True)
    cluster = {"server": server.url, "certificate-authority": str(server.certificate)}
    async with Client.connect(write_kubeconfig(tmp_path / "k", cluster, user)) as client:
        assert [await client.version(), await client.version()] == [sandbox.plane.minor] * 2
    told = [json.loads(line)["spec"]["cluster"] for line in (tmp_path / "runs").read_text().splitlines()]
    assert [info["server"] for info in told] == [server.url] * runs
    assert base64.b64decode(told[0]["certificate-authority-data"]) == server.certificate.read_bytes()
    assert "sign in on port 8000" in capfd.readouterr().err


async def test_a_hung_plugin_is_ended_with_its_children(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "DEADLINE", 6)
    client = Client.connect(write_kubeconfig(tmp_path / "k", cluster, shell(hanging(tmp_path / "pid"))))
    entering = asyncio.create_task(client.__aenter__())
    child = await hung_process(tmp_path / "pid")
    with pytest.raises(ClusterError, match="the credential plugin sh gave no answer in 6 s"):
        await entering
    await eventually(lambda: not is_alive(child))


async def test_requests_go_on_while_a_renewal_hangs_and_closing_ends_it(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_RELOAD_AFTER", 0)
    monkeypatch.setattr(credentials, "_RENEW_AHEAD", 1e12)
    first = printing(token="good", expirationTimestamp="2999-01-01T00:00:00Z")
    user = shell(f"if mkdir {tmp_path}/ran; then {first}; else {hanging(tmp_path / 'pid')}; fi")
    async with Client.connect(write_kubeconfig(tmp_path / "k", cluster, user)) as client:
        assert await token_sent(client) == "good"
        child = await hung_process(tmp_path / "pid")
        assert await token_sent(client) == "good"
        assert is_alive(child)
    await eventually(lambda: not is_alive(child))


def jwt(expires):
    return "e30.{}.c2ln".format(base64.urlsafe_b64encode(json.dumps({"exp": expires}).encode()).decode().rstrip("="))


@pytest.mark.parametrize("trusted", [True, False])
async def test_an_oidc_token_is_renewed_and_written_back_if_the_issuer_is_trusted(cluster, tmp_path, caplog, trusted):
    caplog.set_level(logging.DEBUG)
    authority, tls, asked = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("127.0.0.1").configure_cert(tls)

    async def answer(request):
        asked.append((await request.post()).get("refresh_token"))
        tokens = {"access_token": "a", "id_token": jwt(4e9), "refresh_token": "second"}
        return web.json_response(tokens | {"token_endpoint": f"https://{request.host}/token"})

    issuer = RawTestServer(answer)
    await issuer.start_server(ssl=tls)
    config = {"client-id": "us", "id-token": jwt(1e9), "refresh-token": "first"}
    config["idp-issuer-url"] = f"https://127.0.0.1:{issuer.port}"
    if trusted:
        config["idp-certificate-authority-data"] = base64.b64encode(authority.cert_pem.bytes()).decode()
    path = write_kubeconfig(tmp_path / "k", cluster, {"auth-provider": {"name": "oidc", "config": config}})
    path.chmod(0o600)
    try:
        if trusted:
            async with Client.connect(path) as client:
                assert await token_sent(client) == jwt(4e9)
            config |= {"id-token": jwt(4e9), "refresh-token": "second"}
        else:
            with pytest.raises(ClusterError, match="certificate verify failed"):
                await Client.connect(path).__aenter__()
    finally:
        await issuer.close()
    assert asked == ([None, "first"] if trusted else [])
    assert yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"] == config
    assert path.stat().st_mode & 0o777 == 0o600
    assert [secret for secret in ("first", "second", jwt(4e9)) if secret in caplog.text] == []


async def test_the_gcp_provider_runs_its_command(cluster, tmp_path):
    output = {"credential": {"access_token": "fresh", "token_expiry": "2999-01-01T00:00:00Z"}}
    (tmp_path / "output").write_text(json.dumps(output))
    provider = {"name": "gcp", "config": {"cmd-path": "cat", "cmd-args": str(tmp_path / "output")}}
    async with Client.connect(write_kubeconfig(tmp_path / "k", cluster, {"auth-provider": provider})) as client:
        assert await token_sent(client) == "fresh"


@pytest.mark.parametrize(
    ("user", "error", "cause"),
    [
        (shell("", command="./absent", installHint="Install it."), InputError, "cannot run the credential .*Install"),
        (shell("exit 3"), ClusterError, "the credential plugin sh failed: process returned 3"),
        (shell("echo 1"), ClusterError, "did not print an ExecCredential"),
        (shell(printing()), ClusterError, "neither a token nor a certificate"),
        ({"tokenFile": "absent"}, InputError, "absent: No such file"),
        ({"auth-provider": {"name": "azure"}}, InputError, "use a credential plugin"),
    ],
)
async def test_unusable_credentials_say_why(cluster, tmp_path, user, error, cause):
    with pytest.raises(error, match=cause):
        await Client.connect(write_kubeconfig(tmp_path / "k", cluster, user)).__aenter__()


async def run_client(path):
    """What a process of its own prints: the token that it sent, and which large packages it imported."""
    program = """
import asyncio, pathlib, sys
from autoscaler.kube.client import Client
async def main():
    asyncio.get_running_loop().add_signal_handler(15, asyncio.current_task().cancel)
    try:
        async with Client.connect(pathlib.Path(sys.argv[1])) as client:
            print((await client.request("GET", "/"))["token"], *{"kubernetes", "aiohttp_socks"} & sys.modules.keys())
    except asyncio.CancelledError:
        print("stopped")
asyncio.run(main())
"""
    return (await execute(sys.executable, "-c", program, path)).stdout.strip()


@pytest.mark.parametrize(
    ("user", "printed"), [({"token": "fixed"}, "fixed"), (shell(printing(token="issued")), "issued kubernetes")]
)
async def test_the_kubernetes_package_is_imported_only_for_a_plugin(cluster, tmp_path, user, printed):
    assert await run_client(write_kubeconfig(tmp_path / "k", cluster, user)) == printed


async def test_an_issuer_that_never_answers_does_not_keep_the_process_from_ending(cluster, tmp_path):
    async def stop_the_client(reader, writer):
        [client] = [child for child in psutil.Process().children() if str(tmp_path / "k") in child.cmdline()]
        client.terminate()
        await reader.read()
        writer.close()

    async with await asyncio.start_server(stop_the_client, "127.0.0.1") as issuer:
        config = {"client-id": "us", "id-token": jwt(1e9), "refresh-token": "first"}
        config["idp-issuer-url"] = f"https://127.0.0.1:{issuer.sockets[0].getsockname()[1]}"
        path = write_kubeconfig(tmp_path / "k", cluster, {"auth-provider": {"name": "oidc", "config": config}})
        assert await run_client(path) == "stopped"
