import re
import shlex
import sys

import pytest
import typer
from commands import REPOSITORY, run

from conslt.cli.main import build_application

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
ALIASES = {"python tune/search.py": "conslt search", "python -m conslt.train": "conslt train"}


def test_settings_page_matches_config():
    assert (
        run([sys.executable, REPOSITORY / "docs" / "settings.py"]).stdout
        == (REPOSITORY / "docs" / "settings.md").read_text()
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_and_commands_are_valid(page):
    text = page.read_text()
    assert all((page.parent / target).exists() for target in re.findall(r"\]\((?!http)([^)#]+)", text))
    for alias, name in ALIASES.items():
        text = text.replace(alias, name)
    for line in re.findall(r"^conslt ([^|<>\n]+)", "\n".join(re.findall(r"```sh\n(.*?)```", text, re.S)), re.M):
        command, words = typer.main.get_command(build_application()), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("conslt", words)
