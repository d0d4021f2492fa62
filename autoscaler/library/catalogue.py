"""Reads catalogues and prices. It stands apart so that a command's flags need not import the planner."""

import os
from collections.abc import Mapping
from pathlib import Path

from autoscaler.inputs.prices import PriceFile
from autoscaler.inputs.text import opened
from autoscaler.inputs.type_table import is_table, read_table
from autoscaler.model.catalogue import Catalogue
from autoscaler.providers.mcm.cloud_profile import read_cloud_profile


def load_catalogue(file: str | os.PathLike[str]) -> Catalogue:
    """A table of machine types, or a CloudProfile of Gardener, as `--catalogue` takes them."""
    with opened(path := Path(file)) as data:
        return read_table(path, data) if is_table(path, data) else read_cloud_profile(path, data)


def load_prices(file: str | os.PathLike[str]) -> Mapping[str, float]:
    """A file as `--prices` takes it, for `Options.prices`."""
    return PriceFile(Path(file))
