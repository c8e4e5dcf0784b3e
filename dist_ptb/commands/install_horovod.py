"""Usage: dist-ptb install_horovod

Builds Horovod against this environment's TensorFlow, with pip or uv. It needs a C++ compiler and a few minutes.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

from dist_ptb.commands import cli
from dist_ptb.errors import Failure, UserError


def main() -> None:
    cli.parse(__doc__, range(1))
    # The recipe is the one that `uv sync` follows. A wheel carries a copy of its file.
    recipe = next(path for folder in Path(__file__).parents if (path := folder / "pyproject.toml").exists())
    project = tomllib.loads(recipe.read_text(encoding="utf-8"))
    build = project["tool"]["uv"]
    # No cache, since a build made earlier may have been for another TensorFlow.
    if importlib.util.find_spec("pip"):
        install, afresh = [sys.executable, "-m", "pip", "install"], "--no-cache-dir"
    elif shutil.which("uv"):
        install, afresh = ["uv", "pip", "install", "--no-config", "--python", sys.executable], "--no-cache"
    else:
        raise UserError("This environment has no pip, and uv is not on the PATH.")
    search = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])  # For cmake
    environment = os.environ | build["extra-build-variables"]["horovod"] | {"PATH": search}
    for packages in (
        [*build["extra-build-dependencies"]["horovod"], "setuptools", "wheel"],
        [afresh, "--no-build-isolation", *project["project"]["optional-dependencies"]["horovod"]],
    ):
        if subprocess.run([*install, *packages], env=environment).returncode:
            raise Failure("Horovod did not install; the reason is above. It needs a C++ compiler and make.")
