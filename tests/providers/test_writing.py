"""The guarded writes, against the real API server. MCM is stopped wherever a trap needs it to be late."""

import asyncio

import pytest

from autoscaler.kube.sources import read_snapshot
from autoscaler.model.errors import ClusterError
from autoscaler.model.kinds import annotations_of
from autoscaler.model.options import Options
from autoscaler.model.plan import Purchase
from autoscaler.providers.mcm.kinds import MACHINE, MCM
from autoscaler.providers.mcm.objects import FORMER_PRIORITY, PRIORITY, STAMP, TRIGGER
from autoscaler.providers.mcm.provider import McmProvider
from autoscaler.providers.protocol import Refused
from tests.support import eventually, name_of


@pytest.fixture
def provider(sandbox):
    return McmProvider(sandbox.control, sandbox.namespace, Options())


@pytest.fixture
def look(sandbox, provider):
    async def pool():
        return provider.list_pools(await read_snapshot(sandbox.target, sandbox.control, sandbox.namespace, MCM))[0][0]

    return pool


async def test_applying_a_purchase_twice_or_from_two_places_buys_once(sandbox, provider, look):
    await sandbox.add_pool("p")
    pool, purchases = await look(), [Purchase(pool="p", node="n", load={"web": 3})] * 2
    outcomes = await asyncio.gather(
        *(provider.provision(pool, purchases, "x") for _ in range(3)), return_exceptions=True
    )
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["NoneType", "Refused", "Refused"]
    pool = await look()
    assert (pool.size, pool.loads) == (2, ({"web": 3},) * 2)
    with pytest.raises(Refused, match="maximum of 10"):
        await provider.provision(pool, purchases * 5, "y")


async def test_the_loads_of_a_huge_purchase_still_fit_in_the_annotation(sandbox, provider, look):
    await sandbox.add_pool("p", high=1000)
    await sandbox.stop_mcm(silently=True)
    purchases = [Purchase(pool="p", node="n", load={f"{n:016}{i:016}": 1 for i in range(30)}) for n in range(1000)]
    await provider.provision(await look(), purchases, "x")
    assert ((pool := await look()).size, pool.loads[-1]) == (1000, purchases[-1].load)


async def test_naming_a_machine_again_never_lowers_the_size_again(sandbox, provider, look):
    await sandbox.add_pool("p", replicas=3, fault="slow-delete=1h")
    victim = name_of((await sandbox.wait_for_pool("p", 3))[1])
    future = "2999-01-01T00:00:00Z"
    await sandbox.patch_pool("p", {"metadata": {"annotations": {STAMP: future}}})
    pool = await look()
    await sandbox.stop_mcm(silently=True)
    for _ in range(2):
        await provider.deprovision(pool, [victim])
    notes = annotations_of(await sandbox.pool("p"))
    assert (notes[TRIGGER], notes[STAMP]) == (f"{victim}~2999-01-01T00:00:01Z", future)
    await sandbox.start_mcm()
    await eventually(lambda: sandbox.history.deleted and TRIGGER not in annotations_of(sandbox.world.pools.get("p")))
    await provider.deprovision(pool, [victim])
    assert (await look()).size == 2
    assert [record.machine for record in sandbox.history.deleted] == [victim]


async def test_a_removal_is_decided_on_what_is_there_now_and_not_on_the_plan(sandbox, provider, look):
    await sandbox.add_pool("p", replicas=3, low=2)
    names, pool = [name_of(machine) for machine in sandbox.machines("p")], await look()
    await sandbox.stop_mcm(silently=True)

    async def change_machine(name, patch, subresource=""):
        await sandbox.control.patch(MACHINE, sandbox.namespace, name, patch, subresource=subresource)

    with pytest.raises(Refused, match="below its minimum"):
        await provider.deprovision(pool, names[1:])
    with pytest.raises(Refused, match="has recovered"):
        await provider.deprovision(pool, [names[1]], withdrawing=True)

    async def preserve_it_and_touch_the_pool():
        await change_machine(names[1], {"metadata": {"annotations": {"node.machine.sapcloud.io/preserve": "now"}}})
        await sandbox.patch_pool("p", {"metadata": {"labels": {"touched": "yes"}}})

    with pytest.raises(Refused, match="is preserved"):
        await provider.deprovision(pool, [names[1]], confirm=preserve_it_and_touch_the_pool)
    notes = annotations_of(await sandbox.control.get(MACHINE, sandbox.namespace, names[1]))
    assert (notes[PRIORITY], FORMER_PRIORITY in notes) == ("3", False)

    await change_machine(names[2], {"status": {"currentStatus": {"phase": "Failed"}}}, "status")
    with pytest.raises(Refused, match="has failed"):
        await provider.deprovision(pool, [names[2]])
    await sandbox.patch_pool("p", {"spec": {"replicas": 4}})
    with pytest.raises(Refused, match="not yet seen"):
        await provider.deprovision(pool, [names[0]])
    assert TRIGGER not in annotations_of(await sandbox.pool("p"))


async def test_a_machine_whose_removal_broke_off_is_no_rival_to_the_next_victim(sandbox, provider, look):
    async def lose_the_connection():
        raise ClusterError("the connection was cut")

    sandbox.timing.early_deletion = 1
    await sandbox.set_mcm_version("v0.60.2")
    await sandbox.add_pool("p", replicas=2)
    older, newer = map(name_of, sandbox.machines("p"))
    with pytest.raises(ClusterError):
        await provider.deprovision(await look(), [older], confirm=lose_the_connection)
    await provider.deprovision(await look(), [newer])
    [left] = await sandbox.wait_for_pool("p", 1)
    assert (name_of(left), annotations_of(left)[PRIORITY], sandbox.history.throw_aways) == (older, "3", [])
