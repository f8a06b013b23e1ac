#!/bin/sh
# Takes more nodes than the job needs, and runs the job on the best of those that pass:
#
#   WANTED=16 sbatch --nodes=18 --gpus-per-node=8 verify.sbatch python train.py
#
#SBATCH --exclusive
#SBATCH --no-kill
set -eu

# One node's crash must not end the step. A frozen node never exits, so the step has a time limit.
# shellcheck disable=SC2086 # VERIFY_FLAGS holds several words.
nodes=$(srun --ntasks-per-node=1 --no-kill --kill-on-bad-exit=0 --wait=0 --time=10 \
    nccl-exporter verify --best "$WANTED" --output "verify-$SLURM_JOB_ID.json" ${VERIFY_FLAGS:-}) ||
    true

# A lost task fails the step although the others have a verdict, so the list itself decides.
if [ -z "$nodes" ]; then
    echo "There are not $WANTED nodes to run the job on." >&2
    exit 3
fi

srun --nodes="$WANTED" --ntasks-per-node=1 --nodelist="$nodes" "$@"
