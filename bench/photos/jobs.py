"""One `score` job in a process of its own. It uses only public names, so that a release can run it too."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple


class Timing(NamedTuple):
    rate: float  # photos a second, from the first results to the finished file
    start_up: float  # seconds from the launch to the first results
    peak_mib: float


def run_job(
    model: Path,
    photos: Path | str,
    work: Path,
    precision: str = "auto",
    package: Path | None = None,
    cache: bool = True,
) -> Timing:
    """The cache keeps converted backbones but no features. `package` is a folder with another symnet_fast."""
    for features in work.glob("*.sqlite"):
        features.unlink()
    environment = os.environ | {"SYMNET_CACHE": str(work)} | ({"PYTHONPATH": str(package)} if package else {})
    arguments = [model, photos, work / "tags.parquet", precision, int(cache), time.time()]
    printed = subprocess.check_output([sys.executable, "-P", __file__, *map(str, arguments)], env=environment)
    return Timing(*json.loads(printed))


def _main(model: str, photos: str, out: str, precision: Any, cache: str, launched: str) -> None:
    import symnet_fast

    reports: list[tuple[int, float]] = []
    scored = symnet_fast.score(
        model,
        photos,
        out=out,
        precision=precision,
        cache=cache == "1",
        progress=lambda done, _: reports.append((done, time.time())),
    )
    first, started = next(report for report in reports if report[0])
    if first == scored.images:
        sys.exit(f"{first} photos are too few to time apart from the start-up")
    rate = (scored.images - first) / (time.time() - started)
    peak = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    print(json.dumps([rate, started - float(launched), peak]))


if __name__ == "__main__":
    _main(*sys.argv[1:])
