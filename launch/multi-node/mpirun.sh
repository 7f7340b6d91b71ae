#!/usr/bin/env bash
# launch/multi-node/mpirun.sh HOSTFILE JOB [JOB'S FLAGS...]: checks the hosts, then runs JOB on every slot.
# JOB and apex-hooks must be at the same path on every host.
set -euo pipefail

hostfile=$1
job=$(command -v "$2")
shift 2

mpirun --hostfile "$hostfile" "$(command -v apex-hooks)" check
exec mpirun --hostfile "$hostfile" "$job" --apex-hooks "$@"
