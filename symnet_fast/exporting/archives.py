"""Copies one of torch's zip archives without what only describes the machine that wrote it."""

import os
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO


def copy_archive(
    source: IO[bytes] | str, target: Path, keeps: Callable[[str], bool], folders: Sequence[str] = ()
) -> None:
    """The `folders` become as many slashes wherever compiled code names them, so that nothing in it moves."""
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(target, "w") as copy:
        for member in archive.infolist():
            if not keeps(member.filename):
                continue
            content = archive.read(member)
            for folder in map(os.fsencode, folders):
                content = content.replace(folder + b"/", b"/" * (len(folder) + 1))
            copy.writestr(zipfile.ZipInfo(member.filename), content, member.compress_type)
