#!/usr/bin/env bash
#SBATCH --job-name=conslt --nodes=1 --cpus-per-task=8 --gpus=1 --time=4:00:00
#SBATCH --requeue --open-mode=append --signal=B:USR1@300
# sbatch tune/search.sbatch [flags of conslt search]
# Without --name, the study is named after the job, whose id is unchanged by requeueing.

# The flags that the final seeds need too. Of two --name flags, the last counts.
shared_flags=(--name "job-$SLURM_JOB_ID")
search_flags=()
while (($#)); do
  case ${1%%=*} in
    --name | --gpus-per-trial | --cpus-per-trial | --address)
      shared_flags+=("$1")
      [[ $1 == *=* ]] || { shift && shared_flags+=("$1"); }
      ;;
    *) search_flags+=("$1") ;;
  esac
  shift
done

requeue() {
  kill -TERM "$running"
  wait "$running"
  scontrol requeue "$SLURM_JOB_ID"
  exit $?
}
trap requeue USR1

# Runs the command in the background, because bash runs a trap only between commands.
step() {
  "$@" &
  running=$!
  wait "$running"
}

step conslt search "${shared_flags[@]}" "${search_flags[@]}" && step conslt train --from-best "${shared_flags[@]}"
