"""The README's commands, run in order in one directory. Flags are added only to shorten the trainings."""

import re
import shlex
from pathlib import Path

from commands import REPOSITORY, invoke, read_json, run, search_mlflow_runs

ENTRY_POINTS = {"python tune/search.py": "search", "python -m conslt.train": "train", "conslt": ""}
EXTRA_FLAGS = {
    "search": "--trials 1 --finalists 0 --set train.max_steps=3 --set decode.beam=1 --set model.width=8",
    "phoenix14t": "--data ./phoenix14t",  # a small synthetic directory replaces it
    "--from-best": "--seeds 1 --set train.threads=1",
}
SETUP_COMMANDS = ("source .venv/bin/activate", "make test")  # already done if this test runs


def list_readme_commands():
    for block in re.findall(r"```sh\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.S):
        for words in (shlex.split(line, comments=True) for line in block.splitlines()):
            if shlex.join(words) in SETUP_COMMANDS:
                continue
            if words[0] == "make":
                recipe = run([*words, "--dry-run", "--silent", "--old-file=install"], cwd=REPOSITORY).stdout
                yield from (step.removeprefix(".venv/bin/") for step in recipe.splitlines())
            else:
                yield shlex.join(words)


def test_readme_commands_produce_reports_and_mlflow_runs(project, shared_ray):
    Path("corpus").rename("phoenix14t")
    *commands, ui_command = list_readme_commands()
    assert ui_command == "conslt ui"  # tests/reporting opens it in a browser
    for command in commands:
        (entry_point,) = [prefix for prefix in ENTRY_POINTS if command.startswith(prefix)]
        words = shlex.split(command.replace(entry_point, ENTRY_POINTS[entry_point], 1))
        invoke(*words, *(flag for word in words for flag in EXTRA_FLAGS.get(word, "").split()))

    for name in ("contrastive-demo", "contrastive-phoenix14t"):
        study = Path("mlruns/studies") / name
        assert search_mlflow_runs(name) and "test BLEU-4" in (study / "report.html").read_text()
        assert "test" in read_json(study / "final.json")["mean"]
