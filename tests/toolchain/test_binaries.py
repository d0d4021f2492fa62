"""Finding and fetching programs, against a small conda channel on loopback."""

import asyncio
import hashlib
import io
import sys
import tarfile

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from autoscaler.model.errors import InputError, ToolchainError
from autoscaler.toolchain.binaries import MINORS, locate
from tests.support import eventually, execute

LOCATE = "from autoscaler.toolchain.binaries import locate; print(locate('kubectl').path.read_text())"


def archive_of(program, text):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:bz2") as archive:
        member = tarfile.TarInfo(f"bin/{program}")
        member.size, member.mode = len(text), 0o755
        archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


class Channel:
    def __init__(self):
        self.records, self.files, self.downloads = {}, {}, []
        self.flowing = asyncio.Event()
        self.flowing.set()

    def offer(self, package, program, version, content=None):
        name = f"{package}-{version}-0.tar.bz2"
        data = self.files[name] = content or archive_of(program, version)
        sums = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        self.records[name] = {"name": package, "version": version, "build": "0", "build_number": 0, **sums}

    async def serve(self, request):
        name = request.match_info["name"]
        if name == "repodata.json":
            return web.json_response({"info": {"subdir": request.match_info["platform"]}, "packages": self.records})
        if name not in self.files:
            raise web.HTTPNotFound
        self.downloads.append(name)
        await self.flowing.wait()
        return web.Response(body=self.files[name])


@pytest.fixture
async def channel(tmp_path, monkeypatch):
    channel, app = Channel(), web.Application()
    for version in (f"{MINORS[0]}.2", "1.31.9", "1.31.10", f"{MINORS[-1]}.0"):
        channel.offer("kubernetes-client", "kubectl", version)
    app.router.add_get("/forge/{platform}/{name}", channel.serve)
    async with Server(app) as channel.server:
        monkeypatch.setenv("SHADOWSCALE_CHANNEL", str(channel.server.make_url("/forge")))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.delenv("SHADOWSCALE_BINARIES", raising=False)
        yield channel


async def find(*args):
    return await asyncio.to_thread(locate, *args)


@pytest.mark.parametrize(
    ("asked", "got"),
    [("1.31", "1.31.10"), ("v1.31.2-gke.1", "1.31.10"), ("1.9", f"{MINORS[0]}.2"), ("1.99", f"{MINORS[-1]}.0")],
)
async def test_the_newest_patch_of_the_nearest_minor_is_fetched(channel, asked, got):
    binary = await find("kubectl", asked)
    assert (binary.path.read_text(), binary.minor) == (got, got.rpartition(".")[0])


async def test_a_version_spelt_with_a_v_is_not_taken_for_an_old_one(channel):
    for version in ("3.4.9", "v3.5.1", "3.4.16"):
        channel.offer("etcd", "etcd", version)
    assert (await find("etcd")).path.read_text() == "v3.5.1"


async def test_two_runs_at_once_download_once_and_later_ones_need_no_network(channel):
    both = await asyncio.gather(*(execute(sys.executable, "-c", LOCATE) for _ in range(2)))
    assert [done.stdout for done in both] == [f"{MINORS[-1]}.0\n"] * 2
    assert sum("Fetching kubernetes-client" in done.stderr for done in both) == len(channel.downloads) == 1
    await channel.server.close()
    later = await execute(sys.executable, "-c", f"{LOCATE}; import sys; print('rattler' in sys.modules)")
    assert later.stdout == f"{MINORS[-1]}.0\nFalse\n"


async def test_a_killed_download_does_not_spoil_the_next(channel):
    channel.flowing.clear()
    first = await asyncio.create_subprocess_exec(sys.executable, "-c", LOCATE)
    await eventually(lambda: channel.downloads)
    first.kill()
    await first.wait()
    channel.flowing.set()
    assert (await find("kubectl")).path.read_text() == f"{MINORS[-1]}.0"


async def test_a_damaged_download_is_refused_and_not_kept(channel, tmp_path):
    channel.files[f"kubernetes-client-{MINORS[-1]}.0-0.tar.bz2"] = archive_of("kubectl", "something else")
    with pytest.raises(ToolchainError, match="checksum"):
        await find("kubectl")
    channel.offer("etcd", "etcd", "3.5.0", content=b"no archive")
    with pytest.raises(ToolchainError, match="etcd is missing"):
        await find("etcd")
    assert not [path for path in tmp_path.rglob("*") if path.name == "kubectl" or path.suffix == ".partial"]


async def test_offline_it_says_what_is_missing_and_how_to_supply_it(channel):
    with pytest.raises(ToolchainError, match="has no build"):
        await find("kubectl", "1.30")
    await channel.server.close()
    with pytest.raises(ToolchainError, match=r"kube-scheduler 1\.31 is missing.*SHADOWSCALE_BINARIES"):
        await find("kube-scheduler", "1.31")


async def test_a_folder_is_used_instead_of_the_network(channel, tmp_path, monkeypatch):
    for path in ("image/1.30/kube-scheduler", "image/1.40/kube-scheduler", "mine/kube-scheduler"):
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text("#!/bin/sh\necho Kubernetes v1.33.7\n")
        (tmp_path / path).chmod(0o755)
    monkeypatch.setenv("SHADOWSCALE_BINARIES", str(tmp_path / "image"))
    assert [locate("kube-scheduler", minor).minor for minor in ("1.31", "1.41", "")] == ["1.30", "1.40", "1.40"]
    assert locate("kube-scheduler", "1.30", tmp_path / "mine").minor == "1.33"
    with pytest.raises(InputError, match="does not exist"):
        locate("kube-scheduler", "", tmp_path / "typo")
    with pytest.raises(InputError, match="not a Kubernetes version"):
        locate("kube-scheduler", "../latest")
    assert not channel.downloads
