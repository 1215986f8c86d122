"""Builds the private node's images without a registry: Recibo's image, and substitutes for the official images."""

import hashlib
import json
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

from recibo_cli.dev_server.infrastructure.installer import (
    ensure_conda_package,
    ensure_installed,
    ensure_nats_executable,
    ensure_server_binaries,
    get_cache_directory,
)
from tests.cluster.programs import REPOSITORY_ROOT, run_command

BASE_IMAGE = "localhost/standin/python:test"
PAUSE_IMAGE = "localhost/standin/pause:test"
RECIBO_IMAGE = "localhost/recibo:test"
SUBSTITUTES_DIRECTORY = Path(__file__).with_name("standins")
CA_BUNDLE_PATH = "/etc/ssl/certs/ca-certificates.crt"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def run_buildah(*arguments: str | Path) -> str:
    storage_directory = get_cache_directory() / "images"
    # Each command runs in a new mount namespace, so that its overlay mounts aren't visible on the host.
    command = [
        "nice",
        "unshare",
        "--mount",
        "buildah",
        "--root",
        storage_directory / "layers",
        "--runroot",
        storage_directory / "run",
    ]
    return run_command(*command, "--storage-driver", "overlay", *arguments)


def build_all_images(directory: Path) -> None:
    """Build every image, and put an archive of each image in `directory`."""
    build_base_image()
    postgres = {
        SUBSTITUTES_DIRECTORY / "postgres.sh": "/entrypoint.sh",
        SUBSTITUTES_DIRECTORY / "passwd": "/etc/passwd",
    }
    archives = [
        build_substitute_image("pause", "scratch", {Path(shutil.which("catatonit") or ""): "/pause"}, ["/pause", "-P"]),
        build_substitute_image(
            "nats", BASE_IMAGE, {ensure_nats_executable(): "/usr/local/bin/nats-server"}, ["nats-server"]
        ),
        build_conda_image("postgres", postgres, ["sh", "/entrypoint.sh"]),
        build_conda_image("redis", {}, ["valkey-server"]),
        build_conda_image("jaeger", {}, ["jaeger-all-in-one"]),
    ]
    for archive in archives:
        (directory / archive.parent.name).symlink_to(archive)
    build_recibo_image(directory / "recibo")


def build_base_image() -> None:
    def bootstrap_debian(root: Path) -> None:
        source = run_command("apt-get", "indextargets", "--format", "$(CODENAME) $(REPO_URI)", "Label: Debian").split()[
            :2
        ]
        options = ["--variant=minbase", "--include=ca-certificates"]
        run_command("nice", "unshare", "--mount", "debootstrap", *options, source[0], root, *source[1:])
        for unused in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale", "usr/share/man"):
            shutil.rmtree(root / unused)

    root = ensure_installed("debian-root", bootstrap_debian)
    # Debian's own Python is too old. conda-forge's build embeds its prefix, so the image has it at the same path.
    bin_directory = ensure_conda_package("python-3.15", "python=3.15")
    build_substitute_image(
        "python",
        "scratch",
        {root: "/", bin_directory.parent: str(bin_directory.parent)},
        [],
        f"{bin_directory}:{SYSTEM_PATH}",
    )


def build_recibo_image(archive: Path) -> None:
    print("Building the image", file=sys.stderr, flush=True)
    options = [
        "--layers",
        "--isolation=chroot",
        "--pull-never",
        f"--build-arg=BASE={BASE_IMAGE}",
        *get_package_index_options(),
    ]
    run_buildah("build", *options, "--tag", RECIBO_IMAGE, REPOSITORY_ROOT)
    run_buildah("push", RECIBO_IMAGE, f"docker-archive:{archive}:{RECIBO_IMAGE}")
    print(f"{RECIBO_IMAGE} is {archive.stat().st_size / 1e6:.0f} MB, uncompressed", file=sys.stderr, flush=True)


def get_package_index_options() -> list[str]:
    """Return the options that give the build the host's package index and certificates. The image retains neither."""
    certificates = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    options = [f"--volume={certificates}:{CA_BUNDLE_PATH}:ro"] if certificates else []
    pip_config = subprocess.run("pip config get global.index-url", shell=True, capture_output=True, text=True)
    if index_url := os.environ.get("PIP_INDEX_URL") or pip_config.stdout.strip():
        options.append(f"--build-arg=PIP_INDEX_URL={index_url}")
    return options


def build_conda_image(name: str, files: dict[Path, str], entrypoint: list[str]) -> Path:
    # These executables embed their installation prefix, so the image has them at the same path as the host.
    bin_directory = ensure_server_binaries(name)
    return build_substitute_image(
        name,
        BASE_IMAGE,
        {bin_directory.parent: str(bin_directory.parent), **files},
        entrypoint,
        f"{bin_directory}:{SYSTEM_PATH}",
    )


def build_substitute_image(
    name: str, base: str, files: dict[Path, str], entrypoint: list[str], path: str = SYSTEM_PATH
) -> Path:
    image = f"localhost/standin/{name}:test"
    cache_key = repr([base, files, entrypoint, path, [source.read_bytes() for source in files if source.is_file()]])

    def build_archive(directory: Path) -> None:
        container = run_buildah("from", "--pull-never", base)
        try:
            for source, target in files.items():
                run_buildah("copy", container, source, target)
            # Without these variables, pip and uv trust only their bundled certificates.
            variables = [
                f"PATH={path}",
                *(f"{variable}={CA_BUNDLE_PATH}" for variable in ("PIP_CERT", "SSL_CERT_FILE")),
            ]
            run_buildah(
                "config",
                f"--entrypoint={json.dumps(entrypoint)}",
                *(f"--env={entry}" for entry in variables),
                container,
            )
            run_buildah("commit", container, image)
        finally:
            run_buildah("rm", container)
        directory.mkdir(parents=True)
        run_buildah("push", image, f"docker-archive:{directory / 'image.tar'}:{image}")

    (get_cache_directory() / "images").mkdir(exist_ok=True)
    return (
        ensure_installed(f"images/{name}-{hashlib.sha256(cache_key.encode()).hexdigest()[:8]}", build_archive)
        / "image.tar"
    )
