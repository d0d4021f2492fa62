"""Small catalogues, and ways to ask for advice."""

import json

import autoscaler
from autoscaler.sandbox.daemon_process import SHADOWSCALE
from tests import forks

HEADER = "type,cpu,memory_gib,price,gpu,architecture"


def catalogue_file(folder, *rows, header=HEADER):
    path = folder / "types.csv"
    path.write_text("\n".join([header, *rows]) + "\n")
    return path


def cluster_file(folder, objects, name="cluster.json"):
    path = folder / name
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    return path


def advise(paper, folder, *rows, header=HEADER, max_types=6, types=(), **options):
    catalogue = autoscaler.load_catalogue(catalogue_file(folder, *rows, header=header))
    options = autoscaler.Options(catalogue=catalogue, **options)
    return autoscaler.advise(paper.snapshot(), options, max_types=max_types, types=types)


def run(*words, code=0, **settings):
    done = forks.run([*SHADOWSCALE, *map(str, words)], **settings)
    assert done.returncode == code, done.stderr
    return done


def profile(types, **spec):
    entries = [
        {"name": name, "cpu": str(cpu), "memory": f"{gib}Gi", **more} for name, (cpu, gib, more) in types.items()
    ]
    meta = {"name": "cloud"}
    return {
        "apiVersion": "core.gardener.cloud/v1beta1",
        "kind": "CloudProfile",
        "metadata": meta,
        "spec": {"machineTypes": entries, **spec},
    }
