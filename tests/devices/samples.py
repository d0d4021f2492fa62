"""Devices and claims for tests."""

from autoscaler.model import kinds
from autoscaler.sandbox.builders import make
from benchmarks.paper import DAY, PINNED

DRIVER = "cards.example.com"
OF_DRIVER = f'device.driver == "{DRIVER}"'
LARGE = f'device.capacity["{DRIVER}"].memory.compareTo(quantity("40Gi")) >= 0'


def selectors(*expressions):
    return {"selectors": [{"cel": {"expression": expression}} for expression in expressions]}


def model_is(model):
    return f'device.attributes["{DRIVER}"].model == "{model}"'


CARD_CLASS = make(kinds.DEVICE_CLASS, "card", spec=selectors(OF_DRIVER))


def card(model="plain", memory="16Gi", **fields):
    return {"attributes": {"model": {"string": model}}, "capacity": {"memory": {"value": memory}}, **fields}


def wish(*expressions, **fields):
    """A claim's spec. By default it asks for any one card."""
    request = {"deviceClassName": "card", **selectors(*expressions), **fields}
    return {"devices": {"requests": [{"name": "card", "exactly": request}]}}


def claim_template(name="one", spec=None):
    return make(kinds.RESOURCE_CLAIM_TEMPLATE, name, "default", spec={"spec": spec or wish()})


def from_template(name="one"):
    return {"resourceClaims": [{"name": "card", "resourceClaimTemplateName": name}]}


def each_claims(paper, name="one", spec=None):
    """Returns the keywords of a pod that gets such a claim."""
    paper.objects.append(claim_template(name, spec))
    return from_template(name)


def all_share(paper, name, spec=None):
    paper.add(kinds.RESOURCE_CLAIM, name, spec=spec or wish())
    return {"resourceClaims": [{"name": name, "resourceClaimName": name}]}


def publish(paper, node, cards, driver=DRIVER):
    """`cards` is a list, or a number of plain ones."""
    cards = [card()] * cards if isinstance(cards, int) else cards
    devices = [{"name": f"card-{index}", **one} for index, one in enumerate(cards)]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    return paper.add(kinds.RESOURCE_SLICE, f"{node}-{driver}", spec=spec)


def hold(paper, pod, *indices):
    """Gives a running pod the claim that Kubernetes has made for it, with those cards of its node."""
    name, node = f"{pod['metadata']['name']}-card", pod["spec"]["nodeName"]
    results = [{"request": "card", "driver": DRIVER, "pool": node, "device": f"card-{index}"} for index in indices]
    here = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": here}
    paper.add(kinds.RESOURCE_CLAIM, name, spec=wish(count=len(indices)), status={"allocation": allocation})
    pod["status"]["resourceClaimStatuses"] = [{"name": "card", "resourceClaimName": name}]


def busy_node(paper, pool, name, cards, age=DAY):
    """A node that stays, and all of whose cards are taken."""
    paper.node(pool, name, age=age)
    count = len(publish(paper, name, cards)["spec"]["devices"])
    (pod,) = paper.pods(f"user-{name}", 1, "100m", on=name, annotations=PINNED, **from_template("gone"))
    hold(paper, pod, *range(count))
