"""`python -m conslt.train`, which is `conslt train`."""

from conslt.cli.main import run_command

if __name__ == "__main__":
    run_command("train", "python -m conslt.train")
