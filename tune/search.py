"""The entry point `python tune/search.py`, equivalent to `conslt search`."""

from conslt.cli.main import run_command

if __name__ == "__main__":
    run_command("search", "python tune/search.py")
