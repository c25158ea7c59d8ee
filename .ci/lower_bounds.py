"""Print each requirement in pyproject.toml, pinned to its lower bound, for `pip install -r`."""

import re
import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
project = settings["project"]
extras = project["optional-dependencies"]
del extras["bench"]  # The peers that benchmarks compare with, of which any release will do.

for group in (settings["build-system"]["requires"], project["dependencies"], *extras.values()):
    for requirement in group:
        if requirement.startswith(f"{project['name']}["):
            continue
        if not (found := re.fullmatch(r"([\w.\[\],-]+)>=([\d.]+)", requirement)):
            raise SystemExit(f"pyproject.toml: write {requirement!r} as NAME>=VERSION")
        print(f"{found[1]}=={found[2]}")
