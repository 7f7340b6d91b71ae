#!/usr/bin/env bash
# sbatch [SLURM'S FLAGS...] launch/multi-node/job.sbatch JOB [JOB'S FLAGS...]: checks the allocation, then runs JOB on it.
#SBATCH --job-name=apex-hooks
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
set -euo pipefail

export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
# One log for the job: a requeued run appends to it, and `apex-hooks report` shows what the restart cost.
export APEX_HOOKS_LOG=run-$SLURM_JOB_ID.jsonl
launch=(srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="$OMP_NUM_THREADS")

APEX_HOOKS_LOG='' "${launch[@]}" apex-hooks check --threads "$OMP_NUM_THREADS"
"${launch[@]}" "$@" --apex-hooks
