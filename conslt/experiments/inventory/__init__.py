"""`conslt list` and `conslt delete`: the studies and trainings under the working directory."""
