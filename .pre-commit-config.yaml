# The hooks run in the project's virtual environment, so they use the versions in constraints.txt.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: tools/python -m ruff check --fix --force-exclude
        language: system
        types_or: [python, jupyter]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: tools/python -m ruff format --force-exclude
        language: system
        types_or: [python, jupyter]
        require_serial: true
      - id: mypy
        name: mypy
        entry: tools/python -m mypy
        language: system
        files: ^(rdqn_tf/|pyproject\.toml$)
        pass_filenames: false
      - id: import-linter
        name: import-linter
        # import-linter has no __main__ module.
        entry: tools/python -c "from importlinter.cli import lint_imports_command as main; main()"
        language: system
        files: ^(rdqn_tf/|pyproject\.toml$)
        pass_filenames: false
