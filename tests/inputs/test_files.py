"""Files as people really save them give the same snapshot, and broken ones a name, a line and a cause."""

import io
import json
from pathlib import Path

import pytest
import yaml

from autoscaler.inputs import text
from autoscaler.inputs.documents import read_documents
from autoscaler.inputs.files import read_files, write_snapshot
from autoscaler.model import kinds
from autoscaler.model.errors import InputError
from autoscaler.sandbox.builders import make, pod_template, pool
from tests.support import kubectl

META = {"creationTimestamp": "2026-01-31T12:00:00Z", "labels": {"app": "wéb"}}
POD = make(kinds.POD, "web", "default", meta=META, spec=pod_template("web", "500m", "129M")["spec"])
OBJECTS = [POD, make(kinds.NODE, "n", status={"allocatable": {"cpu": "4"}}), *pool("p")]
LIST = {"apiVersion": "v1", "items": OBJECTS, "kind": "List"}
JSON = json.dumps(LIST, indent=2, ensure_ascii=False)
YAML = yaml.safe_dump_all(OBJECTS, allow_unicode=True)
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"password": "aHVudGVyMg=="}}
POD_LIST = {"apiVersion": "v1", "items": [{"metadata": POD["metadata"], "spec": POD["spec"]}], "kind": "PodList"}

FORMS = {
    "yaml documents": YAML,
    "yaml list": yaml.safe_dump(LIST),
    "flow yaml": yaml.safe_dump(LIST, default_flow_style=True),
    "unquoted time": YAML.replace("'2026-01-31T12:00:00Z'", "2026-01-31T12:00:00Z"),
    "empty documents": f"---\n# nothing\n---\n{YAML}---\n...\n---\nnull\n",
    "unrelated kinds": f"{YAML}---\n{yaml.safe_dump(SECRET)}",
    "nulls": YAML.replace("  name: web\n", "  name: web\n  annotations:\n"),
    "appended yaml lists": "".join(yaml.safe_dump(LIST | {"items": [obj]}) for obj in OBJECTS),
    "appended yaml objects": "".join(map(yaml.safe_dump, OBJECTS)),
    "appended json": "".join(json.dumps(obj, indent=1) for obj in OBJECTS),
    "json lines": "\n".join(map(json.dumps, OBJECTS)),
    "json between dashes": "\n---\n".join(map(json.dumps, OBJECTS)),
    "json array": json.dumps(OBJECTS),
    "list in a list": json.dumps(LIST | {"items": [LIST]}),
    "typed json list": json.dumps(POD_LIST) + json.dumps(OBJECTS[1:]),
    "typed yaml list": yaml.safe_dump_all([POD_LIST, *OBJECTS[1:]]),
    "crlf": YAML.replace("\n", "\r\n"),
    "bare numbers": YAML.replace("500m", "0.5").replace("129M", "129000000"),
    "exponents": YAML.replace("500m", "5e-1").replace("129M", "129e6"),
    "json numbers": JSON.replace('"500m"', "0.5").replace('"129M"', "1.29e8"),
    **{
        f"{form} in {encoding}": content.replace("\n", "\r\n").encode(encoding)
        for form, content in (("json", JSON), ("yaml", YAML))
        for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
    },
}


def saved(folder, content, name="cluster"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_snapshot(tmp_path, form):
    expected = read_files([saved(tmp_path, JSON, "plain")])
    snapshot = read_files([saved(tmp_path, FORMS[form])])
    assert snapshot.pods["default/web"].template.requests == {"cpu": 500, "memory": 129_000_000, "pods": 1}
    assert (snapshot.nodes, snapshot.rejected) == (expected.nodes, {})
    assert list(snapshot.items()) == list(expected.items())


def test_a_folder_is_read_whole_but_for_hidden_and_other_files(tmp_path):
    for folder in ("deep", ".git"):
        (tmp_path / folder).mkdir()
    files = {"a.JSON": json.dumps(POD), "deep/b.yml": YAML, "empty.yaml": "", "notes.txt": "{", ".git/c.yaml": "{"}
    for name, content in files.items():
        saved(tmp_path, content, name)
    assert len(list(read_files([tmp_path]).items())) == len(OBJECTS)


async def test_yaml_means_what_it_means_to_kubectl(sandbox):
    scalars = "1e3 0.5 010 089 0x1F 0o17 1_000 +5 .5 3.0 12:30 2026-01-31 2026-01-31T12:00:00Z No on ~ 1.2.3 -x ="
    manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x}\nvalues:\n"
    manifest += "".join(f"  k{index}: {scalar}\n" for index, scalar in enumerate(scalars.split()))
    manifest += "  quoted: '010'\n  tagged: !!str 5\n  7: seven\n  twice: 1\n  twice: 2\n  folded: >\n    a\n    b\n"
    manifest += "one: &one {a: 1, b: 1}\ntwo: &two {b: 2, c: 2}\nmerged: {a: 0, <<: [*one, *two], c: 3}\n"
    theirs = json.loads(await kubectl(sandbox, "label", "--local", "-f-", "a=b", "-ojson", stdin=manifest))
    [ours] = read_documents(manifest.encode())
    for field in ("values", "merged"):
        assert json.dumps(ours.value[field], sort_keys=True) == json.dumps(theirs[field], sort_keys=True)


BOMB = "kind: X\na0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(40))
STAIRS = "kind: X\na0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(300))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("kind: Pod\nmetadata:\n\tname: x\n", "cluster:3: broken YAML: found character"),
        ("kind: Pod\nname: 'open\n", r"cluster:3: broken YAML: .* starts on line 2"),
        ('{\n"kind": "Pod"\n"spec": {}}', "cluster:3: broken JSON: expected ','"),
        (JSON[: JSON.index('"Node"')], f"cluster:{JSON[: JSON.index('Node')].count(chr(10)) + 1}: .* ends too early"),
        (yaml.safe_dump(LIST).removesuffix("kind: List\n"), "cluster:1: .* no kind; is the file cut off"),
        ("kind: Pod\nname: {{ .Values.name }}\n", "cluster:2: .* template that was not rendered"),
        ("NAME   READY\nweb    1/1\n", "cluster:1: not a Kubernetes object"),
        (f"{YAML}---\nkind: Pod\n", f"cluster:{YAML.count(chr(10)) + 2}: .* it has no apiVersion"),
        ('{"apiVersion": "v1", "kind": "List", "items": [\n\n7]}', "cluster:3: not a Kubernetes object"),
        ("apiVersion: v1\nkind: List\nitems: 7\n", "items: expected a list"),
        (b"kind: Pod\nname: caf\xe9\n", "cluster:2: not UTF-8"),
        (b"\0" * 100, "cluster:1: not text"),
        ("# only a comment\n", "cluster: no Kubernetes objects"),
        ("kind: X\nloop: &a [*a]\n", r"cluster:2: the alias \*a"),
        (BOMB, r"cluster:\d+: YAML aliases expand past the limit"),
        (STAIRS, r"cluster:\d+: nested past the limit of 200"),
        ("kind: X\ndeep: " + "[" * 100_000, "cluster:2: nested past the limit of 200"),
        ('{"kind": "X",\n"deep": ' + "[" * 300 + "]" * 300 + "}", "nested past the limit of 200"),
        ('{"kind": "X",\n"deep": ' + "[" * 100_000 + "]" * 100_000 + "}", "cluster:2: nested past the limit of 200"),
        (json.dumps(LIST | {"shadowscale": {"version": 2}}), "format version 2; this release reads up to 1"),
        (json.dumps(LIST | {"shadowscale": {"version": 1, "takenAt": "soon"}}), "header: 'soon' is not a time"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_file_gets_its_name_line_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_files([saved(tmp_path, content)])


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(text.MAX_BYTES + 1)
    with pytest.raises(InputError, match="huge: larger than the limit of 4 GiB"):
        read_files([tmp_path / "huge"])
    with pytest.raises(InputError, match="absent: No such file"):
        read_files([Path(tmp_path / "absent")])


@pytest.mark.parametrize("content", [JSON, YAML], ids=["json", "yaml"])
def test_a_malformed_object_is_set_aside_with_its_place(tmp_path, content):
    path = saved(tmp_path, content.replace("'4'", "four", 1).replace('"4"', '"four"', 1))
    snapshot = read_files([path])
    [((kind, key), why)] = snapshot.rejected.items()
    line = int(why.cause.rstrip(")").rpartition(":")[2])
    assert (kind, key) == (kinds.NODE, "n")
    assert why.cause.startswith("status.allocatable: cpu: 'four' is not a quantity") and str(path) in why.cause
    assert "Node" in "".join(content.splitlines()[line - 1 : line + 2])
    assert "default/web" in snapshot.pods


@pytest.mark.parametrize(
    ("api_version", "kind", "meant"),
    [
        ("v1", "pod", "v1 Pod"),
        ("v1", "Pod ", "v1 Pod"),
        ("app/v1", "Deployment", "apps/v1 Deployment"),
        ("serving.knative.dev/v1", "Service", ""),
        ("v1", "Secret", ""),
    ],
)
def test_a_misspelt_kind_is_not_skipped_in_silence(tmp_path, api_version, kind, meant):
    snapshot = read_files([saved(tmp_path, json.dumps(POD | {"apiVersion": api_version, "kind": kind, "spec": {}}))])
    assert [notice.message.partition("did you mean ")[2] for notice in snapshot.notices] == [f"{meant}?"] * bool(meant)


def test_a_saved_snapshot_comes_back_whole_and_holds_no_secret(tmp_path):
    pod = json.loads(json.dumps(POD))
    pod["spec"]["containers"][0] |= {"env": [{"name": "PASSWORD", "value": "hunter2"}], "args": ["--key=hunter2"]}
    pod["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    machine_class, deployment = pool("p")
    bad = make(kinds.POD, "bad", spec={"nodeName": "n", "priority": "high"})
    objects = [pod, bad, SECRET, machine_class | {"providerSpec": {"userData": "hunter2"}}, deployment]
    snapshot = read_files([saved(tmp_path, json.dumps(objects))])
    snapshot.taken_at, snapshot.kubernetes_version, snapshot.unreadable = 1e9, "1.33", {kinds.LIMIT_RANGE}
    write_snapshot(snapshot, written := io.BytesIO())
    assert b"hunter2" not in written.getvalue() and b"aHVudGVyMg" not in written.getvalue()
    assert read_files([saved(tmp_path, written.getvalue(), "again")]) == snapshot
    assert snapshot.rejected[kinds.POD, "default/bad"].node == "n"
