"""A failed run on disk: its seed and bindings in `seed-N.json`, and its trace in `seed-N.log`."""

from pathlib import Path

import msgspec

from benchmarks.chaos.repeating import Binding
from benchmarks.chaos.run import Outcome


class _Saved(msgspec.Struct):
    seed: int
    bindings: list[Binding]


def save_run(outcome: Outcome, folder: Path) -> str:
    """Returns a sentence that says where it is, and how to replay it."""
    folder.mkdir(parents=True, exist_ok=True)
    bindings, trace = folder / f"seed-{outcome.seed}.json", folder / f"seed-{outcome.seed}.log"
    bindings.write_bytes(msgspec.json.encode(_Saved(outcome.seed, outcome.bindings)))
    trace.write_text("\n".join(outcome.trace) + "\n")
    command = f"python -m benchmarks.chaos --provider {outcome.provider} --replay {bindings}"
    return f"the trace is in {trace}; replay it with: {command}"


def read_run(path: Path) -> tuple[int, list[Binding]]:
    """Raises ValueError if the file is not a saved run."""
    try:
        saved = msgspec.json.decode(path.read_bytes(), type=_Saved)
    except msgspec.DecodeError as error:
        raise ValueError(f"it is not a saved run: {error}") from None
    return saved.seed, saved.bindings
