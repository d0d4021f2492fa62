"""Pools on demand, for any provider: which clones a pattern offers, and how those that exist are tied to it."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from autoscaler.model.clock import Clock, next_after
from autoscaler.model.errors import ClusterError, InputError
from autoscaler.model.kinds import PREFIX
from autoscaler.model.options import Options
from autoscaler.model.pools import OperatorTerms, Pool
from autoscaler.model.reasons import Code, Notice, Reason
from autoscaler.providers.protocol import Refused
from autoscaler.providers.retyping import architecture_of, name_for, stand_ins, with_type

# These are about a pattern's own machines, and leave its other types open.
_OF_ONE_POOL = (Code.BACKED_OFF, Code.FROZEN, Code.ROLLOUT)
_PAUSE = 60.0


@dataclass(frozen=True)
class Offered:
    pools: dict[str, Pool]
    """Those that exist, with each clone under its pattern's maximum."""
    offers: dict[str, Pool] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)


class PoolsOnDemand:
    """It keeps each pattern's offers, since there may be thousands and the inventory is read at every change."""

    def __init__(self) -> None:
        self._offers: dict[str, tuple[Pool, Options, dict[str, Pool]]] = {}
        self._withheld: dict[str, tuple[float, str]] = {}
        self.failures = 0
        """When it has risen, an inventory that was read before is out of date."""

    @contextmanager
    def withholding_after_failure(self, pattern: str, clock: Clock) -> Iterator[None]:
        """Once a clone cannot be written, plans go by the pools that exist for a while. So no pod waits for a clone."""
        try:
            yield
        except (ClusterError, InputError) as error:
            self._withheld[pattern] = clock.now() + _PAUSE, str(error)
            self.failures += 1
            if isinstance(error, InputError):
                raise Refused(str(error)) from None
            raise

    def next_change(self, now: float) -> float:
        return next_after(now, *(until for until, _ in self._withheld.values()))

    def read(
        self,
        pools: Mapping[str, Pool],
        options: Options,
        now: float,
        taken: Collection[str] = (),
        refusals: Mapping[str, str] | None = None,
    ) -> Offered:
        """`taken` are the names that no new pool can have. `refusals` say which pools cannot be cloned, and why."""
        patterns = {pool.pattern for pool in pools.values() if pool.is_clone}
        patterns |= {name for name, pool in pools.items() if pool.types and not pool.is_clone}
        found = Offered(dict(pools), notices=list(options.catalogue.notices if options.catalogue else ()))
        self._offers = {name: known for name, known in self._offers.items() if name in patterns}
        for name in sorted(patterns):
            pattern, refusal = pools.get(name), (refusals or {}).get(name, "")
            allowed = self._allowed(pattern, options) if pattern and pattern.types and not refusal else {}
            found.pools.update(_tied(name, pools, allowed))
            if not (pattern and pattern.types):
                continue
            until, cause = self._withheld.get(name, (now, ""))
            if obstacle := refusal or _why_none(allowed, options) or (cause if now < until else ""):
                found.notices.append(Notice(pattern.object_name, f"pool {name} is not cloned: {obstacle}"))
            elif not pattern.no_growth or pattern.no_growth.reason in _OF_ONE_POOL:
                found.offers.update({key: each for key, each in allowed.items() if not (key in pools or key in taken)})
        return found

    def allowed_by(self, pattern: str) -> Mapping[str, Pool]:
        """As of the last `read`, and with those that exist."""
        return self._offers[pattern][2] if pattern in self._offers else {}

    def _allowed(self, pattern: Pool, options: Options) -> dict[str, Pool]:
        passing = {"no_growth": None, "no_shrink": None, "memory": None, "resource_version": "", "backoff_code": ""}
        declared = replace(pattern, size=0, machines=(), loads=(), gang_backoffs={}, **passing)
        known = self._offers.get(pattern.name)
        if not known or known[0] != declared or known[1] is not options:
            known = self._offers[pattern.name] = declared, options, offers_of(declared, options)
        return known[2]


def offers_of(pattern: Pool, options: Options) -> dict[str, Pool]:
    """One for each type that the pattern allows. Its image fixes the architecture, whatever the patterns name."""
    offers = {}
    for each, oddities in stand_ins(pattern, pattern.types, options.catalogue).items() if options.catalogue else ():
        if oddities or each.name == pattern.instance_type or each.architecture != architecture_of(pattern):
            continue
        if pool := with_type(pattern, each, name_for(pattern.name, each.name), options):
            price = options.operators_price_of(each.name, pool.places, pool.capacity_type) or pool.price
            terms = pattern.operator_terms and OperatorTerms(price=price, prepaid=0, capacity=pool.capacity)
            offers[pool.name] = replace(pool, pattern=pattern.name, is_offer=True, operator_terms=terms)
    return offers


def _why_none(allowed: Mapping[str, Pool], options: Options) -> str:
    if not options.catalogue:
        return f"it has the annotation {PREFIX}types, but no --catalogue is given"
    if not allowed:
        return f"{options.catalogue.name} has no other type that {PREFIX}types allows, with a price in the pool's zone"
    return ""


def _tied(name: str, pools: Mapping[str, Pool], allowed: Collection[str]) -> Iterator[tuple[str, Pool]]:
    """The pattern of that name and its clones. A clone that would not be made today only shrinks."""
    pattern = pools.get(name)
    if pattern:
        yield name, replace(pattern, pattern=name)
    for clone in (pool for pool in pools.values() if pool.is_clone and pool.pattern == name):
        no_growth = clone.no_growth
        if clone.name not in allowed:
            no_growth = Reason(Code.LIMIT_REACHED, f"pool {name} no longer offers the type {clone.instance_type}")
        yield clone.name, replace(clone, max_size=(pattern or clone).max_size, no_growth=no_growth)
