import os
import shutil
import sys
import zipfile

import pytest
from commands import REPOSITORY, TINY_DATA, run


@pytest.mark.integration
def test_wheel_runs_search_outside_checkout(project, tmp_path):
    run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"], cwd=REPOSITORY)
    zipfile.ZipFile(next((tmp_path / "dist").iterdir())).extractall(tmp_path / "site")
    program = f"import conslt.cli.main as cli; assert cli.__file__.startswith({str(tmp_path)!r}); cli.main()"
    search = ["search", "--space", "contrastive", *TINY_DATA, "--trials", "1", "--finalists", "0"]
    assert (
        "Winner"
        in run([sys.executable, "-c", program, *search], env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}).stdout
    )


def test_make_install_replaces_half_made_environment(tmp_path, uv):
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(REPOSITORY / name, tmp_path)
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    (tmp_path / ".venv" / "bin" / "python").symlink_to("missing")
    # The real uv creates the environment. Its 6 GB of packages are left out.
    (wrapper := tmp_path / "uv").write_text(f'#!/bin/sh\ntest "$1" = pip || exec "{uv}" "$@"\n')
    wrapper.chmod(0o755)
    run(["make", "install", f"UV={wrapper}"], cwd=tmp_path)
    assert run([tmp_path / ".venv" / "bin" / "python", "--version"]).stdout.startswith("Python 3.14.")
