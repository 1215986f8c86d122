# The hooks run the tools in .venv, which `make check` creates, so they use the pinned versions and need no network.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --force-exclude
        language: system
        types_or: [python, pyi]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi]
        require_serial: true
      # A change in one module can break another, so mypy and import-linter check the whole project.
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: \.pyi?$|^pyproject\.toml$
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        files: \.py$|^pyproject\.toml$
        pass_filenames: false
