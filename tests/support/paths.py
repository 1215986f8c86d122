from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def list_source_files(pattern: str = "*.py") -> list[Path]:
    """Return the files of the distributed packages that match `pattern`."""
    directories = ("contracts", "sdk", "platform", "services", "tools")
    return sorted(file for directory in directories for file in (REPOSITORY_ROOT / directory).rglob(pattern))
