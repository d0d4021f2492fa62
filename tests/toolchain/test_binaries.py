"""Finding and fetching programs, against a small conda channel and a release server on loopback."""

import asyncio
import hashlib
import io
import os
import sys
import tarfile

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from autoscaler.model.errors import InputError, ToolchainError
from autoscaler.toolchain.binaries import locate
from tests.support import SHADOWSCALE, eventually, execute

LOCATE = "from autoscaler.toolchain.binaries import locate; print(locate('kubectl').path.read_text())"


SERVERS = "kube-apiserver kube-controller-manager kube-scheduler"


def archive_of(programs, text):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:bz2") as archive:
        for program in programs.split():
            member = tarfile.TarInfo(f"bin/{program}")
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


class Channel:
    def __init__(self):
        self.records, self.files, self.downloads = {}, {}, []
        self.released, self.asked = {}, []
        self.flowing = asyncio.Event()
        self.flowing.set()

    def offer(self, package, program, version, content=None):
        name = f"{package}-{version}-0.tar.bz2"
        data = self.files[name] = content or archive_of(program, version)
        sums = {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        self.records[name] = {"name": package, "version": version, "build": "0", "build_number": 0, **sums}

    def release(self, program, version, content=None):
        data = content or version.encode()
        self.released[f"stable-{version[1:].rpartition('.')[0]}.txt"] = f"{version}\n".encode()
        for architecture in ("amd64", "arm64"):
            path = f"{version}/bin/linux/{architecture}/{program}"
            self.released |= {path: data, f"{path}.sha256": hashlib.sha256(data).hexdigest().encode()}

    async def serve_release(self, request):
        self.asked.append(path := request.match_info["path"])
        if path not in self.released:
            raise web.HTTPNotFound
        return web.Response(body=self.released[path])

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
    for version in ("1.17.5", "1.29.2", "1.31.9", "1.31.10", "1.34.0"):
        channel.offer("kubernetes-client", "kubectl", version)
    app.router.add_get("/forge/{platform}/{name}", channel.serve)
    app.router.add_get("/release/{path:.*}", channel.serve_release)
    async with Server(app) as channel.server:
        monkeypatch.setenv("SHADOWSCALE_RELEASES", str(channel.server.make_url("/release")))
        monkeypatch.setenv("SHADOWSCALE_CHANNEL", str(channel.server.make_url("/forge")))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.delenv("SHADOWSCALE_BINARIES", raising=False)
        yield channel


async def find(*args, **keywords):
    return await asyncio.to_thread(locate, *args, **keywords)


def let_a_day_pass(folder):
    for path in folder.rglob("*"):
        os.utime(path, (0, 0))


@pytest.mark.parametrize(
    ("asked", "got"),
    [("1.31", "1.31.10"), ("v1.31.2-gke.1", "1.31.10"), ("1.9", "1.29.2"), ("1.99", "1.34.0")],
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
    assert [done.stdout for done in both] == ["1.34.0\n"] * 2
    assert sum("Fetching kubernetes-client" in done.stderr for done in both) == len(channel.downloads) == 1
    await channel.server.close()
    later = await execute(sys.executable, "-c", f"{LOCATE}; import sys; print('rattler' in sys.modules)")
    assert later.stdout == "1.34.0\nFalse\n"


async def test_a_killed_download_does_not_spoil_the_next(channel):
    channel.flowing.clear()
    first = await asyncio.create_subprocess_exec(sys.executable, "-c", LOCATE)
    await eventually(lambda: channel.downloads)
    first.kill()
    await first.wait()
    channel.flowing.set()
    assert (await find("kubectl")).path.read_text() == "1.34.0"


async def test_a_damaged_download_is_refused_and_not_kept(channel, tmp_path):
    channel.files["kubernetes-client-1.34.0-0.tar.bz2"] = archive_of("kubectl", "something else")
    with pytest.raises(ToolchainError, match="checksum"):
        await find("kubectl")
    channel.offer("etcd", "etcd", "3.5.0", content=b"no archive")
    with pytest.raises(ToolchainError, match="etcd is missing"):
        await find("etcd")
    assert not [path for path in tmp_path.rglob("*") if path.name == "kubectl" or path.suffix == ".partial"]


async def test_offline_it_says_what_is_missing_and_how_to_supply_it(channel):
    with pytest.raises(ToolchainError, match=r"has 1.29 to 1.34, without 1.30; .* stable-1.30.txt: 404"):
        await find("kubectl", "1.30", exact=True)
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
    with pytest.raises(ToolchainError, match=r"has no kube-scheduler 1.31; the nearest there is 1.30"):
        locate("kube-scheduler", "1.31", exact=True)
    with pytest.raises(InputError, match="does not exist"):
        locate("kube-scheduler", "", tmp_path / "typo")
    with pytest.raises(InputError, match="not a Kubernetes version"):
        locate("kube-scheduler", "../latest")
    assert not channel.downloads


async def test_a_minor_that_the_channel_gains_is_taken_without_a_new_release_of_ours(channel, tmp_path):
    assert (await find("kubectl")).minor == "1.34"
    channel.offer("kubernetes-client", "kubectl", "1.41.2")
    let_a_day_pass(tmp_path)
    assert [(await find("kubectl", minor)).path.read_text() for minor in ("", "1.41")] == ["1.41.2"] * 2
    assert not channel.asked


async def test_what_is_in_the_cache_is_still_found_offline_a_day_later(channel, tmp_path):
    await find("kubectl")
    await channel.server.close()
    let_a_day_pass(tmp_path)
    assert (await find("kubectl")).path.read_text() == "1.34.0"


async def test_a_minor_that_the_channel_lacks_comes_from_the_releases_once(channel):
    channel.release("kubectl", "v1.36.3")
    binary = await find("kubectl", "v1.36.1", exact=True)
    assert (binary.path.read_text(), binary.minor, os.access(binary.path, os.X_OK)) == ("v1.36.3", "1.36", True)
    await channel.server.close()
    assert await find("kubectl", "1.36") == binary


@pytest.mark.parametrize(
    ("ending", "content", "cause"),
    [
        ("/kubectl", b"something else", "kubectl does not match its checksum"),
        (".sha256", b"<html>Sign in", "kubectl.sha256 does not name a checksum"),
        (".txt", b"v1.35.0", "stable-1.36.txt does not name a release of 1.36"),
        (".txt", b"v1.36.3/../../other", "stable-1.36.txt does not name a release of 1.36"),
    ],
)
async def test_a_release_that_cannot_be_checked_is_refused_and_not_kept(channel, tmp_path, ending, content, cause):
    channel.release("kubectl", "v1.36.3")
    channel.released |= {path: content for path in channel.released if path.endswith(ending)}
    with pytest.raises(ToolchainError, match=cause):
        await find("kubectl", "1.36", exact=True)
    assert not list(tmp_path.rglob("kubectl"))


async def test_a_minor_that_nobody_has_is_asked_for_once_a_day(channel, tmp_path):
    assert [(await find("kubectl", "1.35")).minor for _ in range(2)] == ["1.34"] * 2
    assert channel.asked == ["stable-1.35.txt"]
    channel.release("kubectl", "v1.35.0")
    let_a_day_pass(tmp_path)
    assert (await find("kubectl", "1.35")).minor == "1.35"


async def test_the_sandbox_refuses_a_version_that_it_cannot_get(channel, tmp_path):
    channel.offer("kubernetes-server", "kube-apiserver", "1.34.0")
    done = await execute(*SHADOWSCALE, "sandbox", "up", "--dir", tmp_path, "--kubernetes-version=1.35")
    assert (done.returncode, done.stdout, channel.downloads) == (1, "", [])
    assert "kube-apiserver 1.35 is missing" in done.stderr


async def test_the_images_schedulers_are_the_given_and_the_named_or_all_that_can_be_had(channel, tmp_path):
    def scheduler(version):
        return f"#!/bin/sh\necho Kubernetes {version}\n"

    async def bundled(name, *minors):
        done = await execute(sys.executable, "-m", "autoscaler.toolchain.bundle", tmp_path / name, given, *minors)
        return sorted(path.parent.name for path in tmp_path.glob(f"{name}/*/kube-scheduler")), done.returncode

    given = tmp_path / "copied"
    (given / "1").mkdir(parents=True)
    channel.offer("kubernetes-server", "", "1.30.1", archive_of(SERVERS, scheduler("v1.30.1")))
    channel.release("kube-scheduler", "v1.31.4")
    assert await bundled("gap") == ([], 1)
    channel.release("kube-scheduler", "v1.29.9")
    assert await bundled("all") == (["1.29", "1.30", "1.31"], 0)
    (given / "1/kube-scheduler").write_text(scheduler("v1.36.2"))
    (given / "1/kube-scheduler").chmod(0o755)
    assert await bundled("given") == (["1.36"], 0)
    assert await bundled("both", "1.31", "1.36") == (["1.31", "1.36"], 0)
    assert await bundled("lacking", "1.35") == ([], 1)
