"""Locates server executables, and installs them on first use into a cache that all workspaces share."""

import fcntl
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from recibo_cli.dev_server.runtime.child_process import ChildProcess
from recibo_contracts.errors import SetupError

CONDA_SPECS = {"postgres": ("postgresql=18", "pgvector"), "redis": ("valkey-server",), "jaeger": ("jaeger-all-in-one",)}


def get_cache_directory() -> Path:
    if configured_directory := os.environ.get("RECIBO_CACHE_DIR"):
        return Path(configured_directory).expanduser().resolve()
    if os.geteuid() == 0:
        # Under root, PostgreSQL runs as `nobody`, which cannot read root's home directory.
        return Path("/var/cache/recibo")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "recibo"


def ensure_server_binaries(server: str) -> Path:
    """Return the `bin` directory of `server`, installing it if necessary.

    Each server has a separate prefix, so a server that the user runs externally is never downloaded.
    """
    specs = CONDA_SPECS[server]
    return ensure_conda_package("-".join(specs).replace("=", "-"), *specs)


def ensure_conda_package(name: str, *specs: str) -> Path:
    def install(prefix: Path) -> None:
        if error_output := run_install_command(
            [sys.executable, "-P", "-m", "recibo_cli.dev_server.infrastructure.conda", prefix, *specs],
            show_progress=True,
        ):
            raise SetupError(
                f"Could not install {' and '.join(specs)} from conda-forge. Check the network and try again."
                f"\n{error_output}"
            )

    return ensure_installed(name, install) / "bin"


def ensure_nats_executable() -> Path:
    # Debian puts it in /usr/sbin, which only root has on PATH.
    if executable := shutil.which("nats-server") or shutil.which("nats-server", path="/usr/local/sbin:/usr/sbin"):
        return Path(executable).absolute()
    return ensure_installed("nats-server", unpack_debian_nats) / "usr/sbin/nats-server"


def unpack_debian_nats(prefix: Path) -> None:
    if error_output := unpack_debian_package("nats-server", prefix):
        raise SetupError(
            "nats-server is not on PATH, and apt could not fetch it. "
            f"{format_nats_install_instructions()}\n{error_output}"
        )


def unpack_debian_package(package: str, prefix: Path, *, with_dependencies: bool = False) -> str | None:
    """Unpack `package` under `prefix` without root, and return the error output if that fails.

    `with_dependencies` also unpacks the dependencies that the system lacks.
    """
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        return "This system has no apt-get or no dpkg."
    with tempfile.TemporaryDirectory() as name:
        temp_directory = Path(name)
        download_arguments = ["download", package]
        if with_dependencies:
            download_arguments = [
                "install",
                "--download-only",
                "--reinstall",
                "--yes",
                "--no-install-recommends",
                package,
            ]
            download_arguments += ["-o", "Debug::NoLocking=true", "-o", f"Dir::Cache::archives={temp_directory}"]
        error_output = run_install_command(["apt-get", *download_arguments], cwd=temp_directory)
        if error_output:
            # The system's package lists are missing or stale. Temporary lists need no root privileges and leave the
            # system unchanged.
            (temp_directory / "lists/partial").mkdir(parents=True)
            (temp_directory / "apt.conf").write_text(
                f'Dir::State::Lists "{temp_directory}/lists"; Dir::Cache "{temp_directory}";\n'
                "#clear APT::Update;\n#clear Acquire::IndexTargets::deb::DEP-11;\n"
            )
            apt: list[str | Path] = ["apt-get", "-c", temp_directory / "apt.conf"]
            # Ignore a failed update: one unreachable source causes it, but another source may have the package.
            run_install_command([*apt, "update"], cwd=temp_directory)
            error_output = run_install_command([*apt, *download_arguments], cwd=temp_directory)
        for archive in temp_directory.glob("*.deb"):
            error_output = error_output or run_install_command(["dpkg", "-x", archive, prefix])
        return error_output


def format_nats_install_instructions() -> str:
    commands = {
        "brew": "brew install nats-server",
        "apt-get": "sudo apt-get install nats-server",
        "dnf": "sudo dnf install nats-server",
        "apk": "sudo apk add nats-server",
        "pacman": "sudo pacman -S nats-server",
    }
    command = next((command for manager, command in commands.items() if shutil.which(manager)), None)
    install_method = f"with `{command}`" if command else "from the NATS project's releases"
    return f"Install it {install_method}, or set RECIBO_NATS_URL to a server with JetStream."


def ensure_installed(name: str, install: Callable[[Path], None]) -> Path:
    """Return the cache prefix for `name`. Call `install` under a file lock if the prefix is incomplete."""
    cache_directory = get_cache_directory()
    prefix = cache_directory / name
    # The executables embed their prefix, so they cannot be installed elsewhere and renamed atomically. A marker file
    # records a complete installation.
    completion_marker = prefix / ".complete"
    try:
        if completion_marker.exists():
            return prefix
        if not cache_directory.exists():
            cache_directory.mkdir(parents=True, exist_ok=True)
            cache_directory.chmod(0o755)
        with (cache_directory / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not completion_marker.exists():
                print(f"Installing {name} in {cache_directory} (first use only)", file=sys.stderr, flush=True)
                shutil.rmtree(prefix, ignore_errors=True)
                install(prefix)
                completion_marker.touch()
    except OSError as error:
        raise SetupError(
            f"Could not install {name} in {cache_directory}: {error}. Set RECIBO_CACHE_DIR to a writable directory."
        ) from None
    return prefix


def run_install_command(
    command: Sequence[str | Path], *, cwd: Path | None = None, show_progress: bool = False
) -> str | None:
    """Run `command`, and return the last lines of its output if it fails, or None if it succeeds.

    With `show_progress`, the command inherits this process's standard error.
    """
    with tempfile.TemporaryFile() as output:
        exit_code = ChildProcess(
            command, stdout=output, stderr=None if show_progress else output, cwd=cwd, umask=0o022
        ).wait()
        if exit_code == 0:
            return None
        output.seek(0)
        return "\n".join(output.read().decode(errors="replace").splitlines()[-5:]) or f"Exit code {exit_code}."
