"""`shadowscale demo`: the sandbox, the daemon and a short story, with nothing to set up or clean up."""

import tempfile
from pathlib import Path

import typer

from autoscaler.cli.sandbox import run_until_signal


def demo() -> None:
    """Watch a simulated cluster grow, survive a stock-out and shrink."""
    from autoscaler.sandbox.control_plane import ControlPlane
    from autoscaler.sandbox.demo.story import tell

    with tempfile.TemporaryDirectory(prefix="shadowscale-demo-") as folder:
        finished = run_until_signal(tell(ControlPlane(Path(folder))))
    print(f"\n{'Done' if finished else 'Stopped'}. Nothing is left running.")
    print("For a cluster that stays, run: shadowscale sandbox up --dir DIR")
    raise typer.Exit(0 if finished else 130)
