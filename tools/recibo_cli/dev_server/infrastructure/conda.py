"""Installs conda-forge packages. Run this module with the arguments `PREFIX SPEC...`. It prints any error.

It runs as a subprocess so that it can be interrupted at any time, and has its own umask and event loop.
"""

import asyncio
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def create_environment(prefix: Path, specs: list[str]) -> None:
    download_directory = prefix.parent / "downloads"
    gateway = Gateway(cache_dir=download_directory / "index", show_progress=True)
    records = await solve(["conda-forge"], specs, gateway=gateway, virtual_packages=VirtualPackage.detect())
    await install(
        records, prefix, cache_dir=download_directory / "packages", execute_link_scripts=False, show_progress=True
    )


if __name__ == "__main__":
    try:
        asyncio.run(create_environment(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:
        print(error)
        sys.exit(1)
