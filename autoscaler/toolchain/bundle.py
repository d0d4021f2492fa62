"""Fills the image's folder of schedulers: `python -m autoscaler.toolchain.bundle FOLDER GIVEN [MINOR ...]`.

The folders in GIVEN hold schedulers from other images. Each MINOR that is not among them is fetched, or the build
fails. With neither, every minor from the oldest that we work with is fetched, up to the newest that can be had.
"""

import itertools
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from autoscaler.model.errors import ShadowscaleError, ToolchainError
from autoscaler.toolchain.binaries import OLDEST, Binary, locate, version_of

_NAME = "kube-scheduler"


def _every_minor() -> Iterator[Binary]:
    newest_offered = int(locate(_NAME).minor.partition(".")[2])
    for number in itertools.count(int(OLDEST.partition(".")[2])):
        try:
            yield locate(_NAME, f"1.{number}", exact=True)
        except ToolchainError as error:
            if number <= newest_offered:
                raise
            print(f"The image has no scheduler from 1.{number} on: {error.__cause__ or error}", file=sys.stderr)
            return


def bundle(folder: Path, given: Path, minors: Sequence[str]) -> None:
    schedulers = [Binary(path, version_of(path)) for path in sorted(given.glob(f"*/{_NAME}"))]
    missing = [minor for minor in minors if all(each.minor != minor for each in schedulers)]
    schedulers += [locate(_NAME, minor, exact=True) for minor in missing]
    for scheduler in schedulers or _every_minor():
        (folder / scheduler.minor).mkdir(parents=True, exist_ok=True)
        shutil.copy(scheduler.path, folder / scheduler.minor / _NAME)


if __name__ == "__main__":
    try:
        bundle(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
    except ShadowscaleError as error:
        sys.exit(str(error))
