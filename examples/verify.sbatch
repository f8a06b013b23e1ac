#!/bin/sh
# Takes more nodes than the job needs, and runs the job on those that pass:
#
#   WANTED=16 sbatch --nodes=18 --gpus-per-node=8 verify.sbatch python train.py
#
#SBATCH --exclusive
#SBATCH --no-kill
set -eu

report=verify-$SLURM_JOB_ID.json

# One node's crash must not end the step. A frozen node never exits, so the step has a time limit.
# shellcheck disable=SC2086 # VERIFY_FLAGS holds several words.
srun --ntasks-per-node=1 --no-kill --kill-on-bad-exit=0 --wait=0 --time=10 \
    nccl-exporter verify --output "$report" ${VERIFY_FLAGS:-} || true

nodes=$(python3 - "$report" "$WANTED" <<'END'
import json, sys

nodes, wanted = json.load(open(sys.argv[1]))["nodes"], int(sys.argv[2])
passed = [name for name, node in nodes.items() if node["status"] == "healthy"]
if len(passed) < wanted:
    sys.exit(f"Only {len(passed)} nodes passed, and the job needs {wanted}.")
print(",".join(passed[:wanted]))
END
)

srun --nodes="$WANTED" --ntasks-per-node=1 --nodelist="$nodes" "$@"
