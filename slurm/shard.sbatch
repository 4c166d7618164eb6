#!/usr/bin/env bash
#SBATCH --job-name=vamp-recon
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@90
#SBATCH --open-mode=append
#
# One shard:  sbatch --array=0-7 shard.sbatch PROBLEM RESULT 8 [options of vamp-recon run]
# The number of shards is given, because a rerun of --array=2,5 would count only two tasks.
set -u
problem=$1 result=$2 shards=$3
shift 3

# With B:, Slurm signals only this shell, and Python would hear nothing unless it ran under exec or srun.
# The shell has to outlive it to requeue, so it passes the signals on.
out_of_time=false
saved_work() { ls -li -- "$result.shard$SLURM_ARRAY_TASK_ID.checkpoint"/{done,state}-* 2>/dev/null; }
saved_before=$(saved_work)
vamp-recon run "$problem" -o "$result.shard$SLURM_ARRAY_TASK_ID" --shard "$SLURM_ARRAY_TASK_ID/$shards" --resume "$@" &
job=$!
trap 'out_of_time=true; kill -USR1 "$job"' USR1
trap 'kill -TERM "$job"' TERM
while wait "$job"; status=$?; kill -0 "$job" 2>/dev/null; do :; done  # a trap interrupts wait

# Status 3 means that the shard is written and some item failed, which the merge reports.
if [ "$status" -eq 0 ] || [ "$status" -eq 3 ]; then exit 0; fi
# After scancel the job stays cancelled, and after preemption Slurm requeues it by itself.
$out_of_time || exit "$status"
# Slurm does not limit the requeues that a job asks for, so one that saved nothing new would come back for ever.
if [ "$(saved_work)" = "$saved_before" ]; then
    echo "Not requeued: no iteration finished within the time limit. Raise --time and submit again." >&2
    exit 1
fi
scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
exit "$status"
