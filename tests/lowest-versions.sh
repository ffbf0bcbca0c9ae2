#!/usr/bin/env bash
# Run the quick tests with the lowest version of each dependency that pyproject.toml allows.
# Usage: tests/lowest-versions.sh FOLDER [pytest's arguments]. The environment is made in FOLDER, or reused.
# UNPINNED lists dependencies to leave as they are, such as "torch torchvision", which are several GB.
set -euo pipefail
environment=$(realpath -m "${1:?Give a folder for the environment.}")
shift
cd "$(dirname "$0")/.."

test -x "$environment/bin/python" || "${PYTHON:-python3}" -m venv "$environment"
"$environment/bin/python" - ${UNPINNED:-} > "$environment/lowest.txt" <<'PYTHON'
import re, sys, tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
    for dependency in project["dependencies"] + project["optional-dependencies"]["optuna"]:
        name, lowest = re.match(r"([\w-]+)>=([\d.]+)", dependency).groups()
        if name not in sys.argv[1:]:
            print(f"{name}=={lowest}")
PYTHON
"$environment/bin/python" -m pip install --quiet --constraint "$environment/lowest.txt" --editable ".[dev]"
"$environment/bin/python" -m pytest -m "not slow" "$@"
