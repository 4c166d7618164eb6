#!/usr/bin/env bash
#SBATCH --job-name=vamp-recon-merge
#SBATCH --time=01:00:00
#
#   sbatch merge.sbatch RESULT SHARDS
set -eu
result=$1 shards=$2 files=()
for ((index = 0; index < shards; index++)); do files+=("$result.shard$index"); done
exec vamp-recon merge -o "$result" -- "${files[@]}"
