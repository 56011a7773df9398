"""Installs packages from conda-forge where there is no conda: conda_forge.py PREFIX SPEC..."""

import asyncio
import sys
import tempfile
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(prefix: str, specs: list[str]) -> None:
    with tempfile.TemporaryDirectory(dir=Path(prefix).parent, prefix="partial.") as downloads:
        gateway = Gateway(cache_dir=Path(downloads, "index"))
        records = await solve(["conda-forge"], specs, gateway=gateway, virtual_packages=VirtualPackage.detect())
        await install(records, prefix, cache_dir=Path(downloads, "packages"), show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2:]))
