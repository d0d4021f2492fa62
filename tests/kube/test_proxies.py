"""Which proxy is chosen, and requests to a real API server through proxies on loopback."""

import asyncio
import base64
import ssl
from contextlib import asynccontextmanager, suppress

import pytest
import trustme

from autoscaler.kube.client import Client
from autoscaler.kube.proxies import proxy_for
from autoscaler.model import kinds
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.sandbox.control_plane import free_port
from benchmarks.relay import Relay, write_kubeconfig


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.corp.example", "", True),
        ("localhost:6443", "", False),
        ("127.8.8.8", "", False),
        ("[::1]:6443", "", False),
        ("api.corp.example", "other.example, *", False),
        ("api.corp.example", "CORP.example", False),
        ("corp.example", "corp.example", False),
        ("corp.example", ".corp.example,*.corp.example", True),
        ("api.corp.example", "*.corp.example", False),
        ("api.mycorp.example", "corp.example", True),
        ("api.corp.example", "corp.example:443", False),
        ("api.corp.example:6443", "corp.example:443", True),
        ("192.0.2.7", "192.0.2.1/24", False),
        ("192.0.2.7", "192.0.3.0/24,2001:db8::/32,2.7", True),
        ("192.0.2.7:6443", "192.0.2.7:6443", False),
        ("[2001:db8::1]", "2001:db8:0::1", False),
        ("[2001:db8::1]:6443", "[2001:db8::1]:443", True),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", False),
        ("api.corp.example", ",:443,a/b,192.0.2.0/24", True),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("https_proxy", "proxy.example:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert str(proxy_for(f"https://{host}", None)) == ("http://proxy.example:3128" if proxied else "None")


def test_proxy_url_wins_then_the_variable_of_the_servers_scheme_in_capitals(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "plain.example")
    assert proxy_for("https://api.example", None) is None
    monkeypatch.setenv("https_proxy", "small.example")
    monkeypatch.setenv("HTTPS_PROXY", "capital.example")
    assert proxy_for("https://api.example", None).host == "capital.example"
    assert proxy_for("http://api.example", None).host == "plain.example"
    monkeypatch.setenv("NO_PROXY", "*")
    assert proxy_for("https://127.0.0.1", "socks5://own.example").host == "own.example"


@pytest.mark.parametrize("url", ["socks4://me:hunter2@proxy.example", "http://me:hunter2@proxy.example:port", "proxy"])
def test_a_proxy_url_that_cannot_be_used_is_named_and_not_quoted(tmp_path, url):
    with pytest.raises(InputError, match="k: proxy-url is not a URL") as error:
        Client.connect(write_kubeconfig(tmp_path / "k", {"server": "https://127.0.0.1", "proxy-url": url}, {}))
    assert "hunter2" not in str(error.value)


async def http_handshake(reader, writer):
    request = (await reader.readuntil(b"\r\n\r\n")).decode()
    welcome = base64.b64encode(b"me:p@ss").decode() in request
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n" if welcome else b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
    return welcome and request.split()[1].partition(":")[0]


async def socks5_handshake(reader, writer):
    async def counted():
        return await reader.readexactly((await reader.readexactly(1))[0])

    await reader.readexactly(1)  # The version, and then the methods offered.
    await counted()
    writer.write(b"\x05\x02")  # We choose user and password.
    await reader.readexactly(1)
    welcome = (await counted(), await counted()) == (b"me", b"p@ss")
    writer.write(b"\x01\x00" if welcome else b"\x01\x01")
    await reader.readexactly(4)  # A request to connect to a name.
    host = await counted()
    await reader.readexactly(2)
    writer.write(b"\x05\x00\x00\x01" + bytes(6))
    return welcome and host.decode()


async def copy(reader, writer):
    with suppress(ConnectionError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


@asynccontextmanager
async def behind_proxy(sandbox, scheme):
    """Gives the cluster's entry, the proxy's address, and the hosts asked for. All of them lead to the sandbox."""
    authority, tls, hosts = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("certified.invalid").configure_cert(tls)

    async def serve(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            if host := await (http_handshake if scheme == "http" else socks5_handshake)(reader, writer):
                hosts.append(host)
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(relay.url.split(":")[-1]))
                await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
        writer.close()

    async with Relay(sandbox.plane.target, tls) as relay, await asyncio.start_server(serve, "127.0.0.1") as proxy:
        cluster = {"server": "https://api.invalid", "tls-server-name": "certified.invalid"}
        cluster["certificate-authority-data"] = base64.b64encode(authority.cert_pem.bytes()).decode()
        yield cluster, f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}", hosts


@pytest.mark.parametrize("scheme", ["http", "socks5"])
@pytest.mark.parametrize("source", ["proxy-url", "HTTPS_PROXY"])
async def test_requests_and_watches_go_through_the_proxy(sandbox, tmp_path, monkeypatch, scheme, source):
    async with behind_proxy(sandbox, scheme) as (cluster, address, hosts):
        if source == "proxy-url":
            cluster[source] = f"{scheme}://me:p%40ss@{address}"
        else:
            monkeypatch.setenv(source, f"{scheme}://me:p%40ss@{address}")
        path = write_kubeconfig(tmp_path / "k", cluster, {"token": sandbox.plane.target.token})
        async with Client.connect(path) as client:
            assert await client.version() == sandbox.plane.minor
            async with client.stream(kinds.NAMESPACE.path(), {"watch": "true", "resourceVersion": "0"}) as events:
                assert (await anext(events))["type"] == "ADDED"
    assert set(hosts) == {"api.invalid"}


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_failures_at_and_behind_a_proxy_say_why_without_its_password(sandbox, tmp_path, scheme):
    async with behind_proxy(sandbox, scheme) as (cluster, address, _):
        for changes, cause in (
            ({"proxy-url": f"{scheme}://me:hunter2@{address}"}, "proxy answered 407|SOCKS proxy: .*authentication"),
            ({"proxy-url": f"{scheme}://me:hunter2@127.0.0.1:{free_port()}"}, r"proxy 127\.0\.0\.1"),
            ({"proxy-url": f"{scheme}://me:p%40ss@{address}", "tls-server-name": "other.invalid"}, "verify failed"),
        ):
            async with Client.connect(write_kubeconfig(tmp_path / "k", cluster | changes, {})) as client:
                with pytest.raises(ClusterError, match=cause) as error:
                    await client.request("GET", "/version", attempts=1)
            assert "hunter2" not in str(error.value)
