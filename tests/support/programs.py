"""External programs that tests run. Each is installed on first use in Recibo's cache directory, without root.

`python -m tests.support.programs` installs all of them in advance.
"""

import json
import os
import shlex
import shutil
from pathlib import Path

from recibo_cli.dev_server.infrastructure.installer import (
    ensure_conda_package,
    ensure_installed,
    run_install_command,
    unpack_debian_package,
)
from recibo_contracts.errors import SetupError
from recibo_contracts.ids import hash_parts
from tests.support.paths import REPOSITORY_ROOT

AG_UI_CLIENT_PACKAGE = "@ag-ui/client@1.0.7"
BIOME_PACKAGE = "@biomejs/biome@2.6.13"
OIDC_PROVIDER_PACKAGE = "oidc-provider@9.17.0"
REFERENCE_SERVER_PACKAGES = (
    "@langchain/langgraph-api@1.10.3",
    "@langchain/langgraph@1.8.3",
    "@langchain/core@1.5.7",
    "zod@4.7.4",
)
# The test packages have no lock file. This date fixes the versions of their transitive dependencies.
NPM_RESOLUTION_DATE = "2027-01-09"
CHAT_PAGE_MANIFEST = REPOSITORY_ROOT / "examples/payment_chat/page/package.json"


def provision_node() -> Path:
    return ensure_conda_package("nodejs-26", "nodejs=26") / "node"


def provision_biome() -> Path:
    """Return the script that starts Biome. Run it with `provision_node()`."""
    return provision_npm_package(BIOME_PACKAGE) / "@biomejs/biome/bin/biome"


def provision_oidc_provider() -> Path:
    return provision_npm_package(OIDC_PROVIDER_PACKAGE) / "oidc-provider/lib/index.js"


def provision_chat_packages() -> Path:
    """Return a `node_modules` directory with AG-UI's client and the packages of the chat example's page."""
    dependencies = json.loads(CHAT_PAGE_MANIFEST.read_text())["dependencies"]
    return provision_npm_package(AG_UI_CLIENT_PACKAGE, *(f"{name}@{version}" for name, version in dependencies.items()))


def provision_reference_server() -> Path:
    """Return a `node_modules` directory with LangGraph's JavaScript server."""
    return provision_npm_package(*REFERENCE_SERVER_PACKAGES)


def provision_npm_package(spec: str, *other_specs: str) -> Path:
    """Install the specs, each of which is NAME@VERSION, and return the `node_modules` directory that contains them."""

    def install(prefix: Path) -> None:
        node = provision_node()
        options = [
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--no-update-notifier",
            f"--before={NPM_RESOLUTION_DATE}",
        ]
        arguments: list[str | Path] = ["install", "--prefix", prefix, *options, spec, *other_specs]
        if failure := run_install_command([node, node.with_name("npm"), *arguments]):
            raise SetupError(f"npm could not install {spec}. Check the network and try again.\n{failure}")

    suffix = f"-{hash_parts(*other_specs)[:12]}" if other_specs else ""
    return ensure_installed(spec.rpartition("/")[2].replace("@", "-") + suffix, install) / "node_modules"


def provision_promtool() -> Path:
    return provision_debian_program("promtool", package="prometheus", executable="usr/bin/promtool")


def provision_git() -> Path:
    return Path(shutil.which("git") or ensure_conda_package("git", "git") / "git")


def provision_pgbouncer() -> Path:
    return provision_debian_program("pgbouncer", package="pgbouncer", executable="usr/sbin/pgbouncer")


def provision_chromium() -> Path:
    package = "chromium-headless-shell"
    return provision_debian_program("chromium", package=package, executable=f"usr/lib/chromium/{package}")


def provision_debian_program(name: str, *, package: str, executable: str) -> Path:
    """Return the system's program `name`, or else a launcher for `executable` in the unpacked Debian `package`."""
    if system_program := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return Path(system_program)

    def install(prefix: Path) -> None:
        if failure := unpack_debian_package(package, prefix, with_dependencies=True):
            raise SetupError(f"{name} is not on PATH, and apt could not download {package}. Install {name}.\n{failure}")
        write_launcher(prefix, executable)

    return ensure_installed(package, install) / "launch"


def write_launcher(prefix: Path, executable: str) -> None:
    """Write `prefix`/launch, which runs `executable` with the shared libraries and fonts under `prefix`."""
    library_directories = sorted({str(library.parent) for library in prefix.rglob("lib*.so*")})
    font_directories = f"<dir>{prefix}/usr/share/fonts</dir><dir>/usr/share/fonts</dir>"
    (prefix / "fonts.conf").write_text(f"<fontconfig>{font_directories}<cachedir>{prefix}</cachedir></fontconfig>")
    variables = [f"LD_LIBRARY_PATH={os.pathsep.join(library_directories)}", f"FONTCONFIG_FILE={prefix}/fonts.conf"]
    launcher = prefix / "launch"
    launcher.write_text(
        f'#!/bin/sh\nexport {shlex.join(variables)}\nexec {shlex.quote(str(prefix / executable))} "$@"\n'
    )
    launcher.chmod(0o755)


if __name__ == "__main__":
    for provision in (
        provision_node,
        provision_biome,
        provision_chat_packages,
        provision_oidc_provider,
        provision_reference_server,
        provision_promtool,
        provision_git,
        provision_pgbouncer,
        provision_chromium,
    ):
        print(provision())
