import importlib
import importlib.util
import sys

from recibo_worker.import_hooks import register_import_callback


def test_the_callback_gets_the_module_whether_it_is_imported_earlier_or_later(monkeypatch, tmp_path):
    (tmp_path / "hooked_library.py").write_text("VERSION = 7")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    versions = []
    register_import_callback("hooked_library", lambda module: versions.append(module.VERSION))
    assert importlib.util.find_spec("hooked_library")
    assert versions == []
    try:
        importlib.import_module("hooked_library")
        register_import_callback("hooked_library", lambda module: versions.append(module.VERSION))
    finally:
        del sys.modules["hooked_library"]
    assert versions == [7, 7]
