"""`python -m autoscaler` is the `shadowscale` command."""

from autoscaler.cli.main import main

main()
