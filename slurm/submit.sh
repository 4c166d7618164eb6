#!/usr/bin/env bash
# Reconstruct a batch as a Slurm array, and merge the shards once all have finished.
#
#   submit.sh PROBLEM RESULT SHARDS [options of vamp-recon run]
#
# Set resources in shard.sbatch, or through sbatch's own variables, such as SBATCH_TIMELIMIT.
set -euo pipefail
[ $# -ge 3 ] || { echo "usage: $0 PROBLEM RESULT SHARDS [options of vamp-recon run]" >&2; exit 2; }
here=$(dirname "$0") problem=$1 result=$2 shards=$3
shift 3
[[ $shards =~ ^[1-9][0-9]*$ ]] || { echo "SHARDS must be a positive whole number" >&2; exit 2; }

array=$(sbatch --parsable --array="0-$((shards - 1))" "$here/shard.sbatch" "$problem" "$result" "$shards" "$@")
array=${array%%;*}  # --parsable may add ";cluster"
merge=$(sbatch --parsable --dependency="afterok:$array" --kill-on-invalid-dep=yes "$here/merge.sbatch" "$result" "$shards")
echo "$array ${merge%%;*}"
