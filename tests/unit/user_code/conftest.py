import importlib
import sys
import textwrap

import pytest
import yaml


@pytest.fixture
def write_workspace(tmp_path, monkeypatch):
    """Write `modules` (`app__b` is app/b.py) and a recibo.yaml with the `config` sections, and return its path."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write_files(config, **modules):
        for name, source in modules.items():
            file = tmp_path / f"{name.replace('__', '/')}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(textwrap.dedent(source))
        (tmp_path / "recibo.yaml").write_text(yaml.safe_dump({"name": "test", **config}))
        importlib.invalidate_caches()
        return tmp_path / "recibo.yaml"

    yield write_files
    written_packages = {path.stem for path in (*tmp_path.glob("app*"), *tmp_path.glob("site-packages/*"))}
    for name in list(sys.modules):
        if name.partition(".")[0] in written_packages:
            del sys.modules[name]
