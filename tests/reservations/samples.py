"""Reservations for tests, and their definition."""

from contextlib import suppress
from pathlib import Path

import yaml

from autoscaler.kube.client import ApiError
from autoscaler.model import kinds
from autoscaler.sandbox.builders import make, pod_template
from tests.support import eventually

CRD_FILE = Path(__file__).parents[2] / "manifests" / "crd" / "reservations.yaml"


def reservation(name, replicas=1, cpu="3", *, app="web", meta=None, **spec):
    """Room for pods of `app`. With no app, room that is always spare."""
    owners = {"owners": [{"labelSelector": {"matchLabels": {"app": app}}}]} if app else {}
    spec = {"replicas": replicas, "template": pod_template(app or name, cpu), **owners, **spec}
    return make(kinds.RESERVATION, name, "default", meta=meta, spec=spec)


async def install_crd(sandbox, kind=kinds.RESERVATION, definition=None):
    async def served():
        with suppress(ApiError):
            return await sandbox.target.list(kind) == []

    await sandbox.apply(definition or yaml.safe_load(CRD_FILE.read_text()))
    await eventually(served, kind.plural)


def koordinator(name, status=None, *, meta=None, **spec):
    template = pod_template(name, "3", schedulerName="koord-scheduler")
    spec = {"template": template, "owners": [{"labelSelector": {"matchLabels": {"app": name}}}], **spec}
    return make(kinds.KOORDINATOR_RESERVATION, name, meta=meta, spec=spec, status=status or {})
