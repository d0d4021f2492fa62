"""`shadowscale demo`: the sandbox, the daemon and a short story, with nothing to set up or clean up."""

import tempfile
from pathlib import Path

import typer

from autoscaler.cli.sandbox import StandIn, run_until_signal
from autoscaler.providers.names import ProviderName


def demo(provider: StandIn = ProviderName.MCM) -> None:
    """Watch a simulated cluster grow, survive a stock-out and shrink."""
    from autoscaler.sandbox.choice import plane_for
    from autoscaler.sandbox.demo.story import tell

    with tempfile.TemporaryDirectory(prefix="shadowscale-demo-") as folder:
        finished = run_until_signal(tell(provider, plane_for(provider, Path(folder))))
    print(f"\n{'Done' if finished else 'Stopped'}. Nothing is left running.")
    print("For a cluster that stays, run: shadowscale sandbox up --dir DIR")
    raise typer.Exit(0 if finished else 130)
