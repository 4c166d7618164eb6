#!/usr/bin/env bash
# Run the templates on a real one-node Slurm, with a requeue, and compare the result with a plain run's.
#
# Needs root, vamp-recon and its python on PATH, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
# The cluster lives in a network namespace of its own, which holds nothing but loopback.
set -euo pipefail
[ "${1:-}" = inside ] || exec unshare --net bash "$0" inside
here=$(cd "$(dirname "$0")" && pwd) work=$(mktemp -d) node=$(hostname -s)
chmod 755 "$work"
cd "$work"
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$work"' EXIT
ip link set lo up
ip address add 127.0.0.2/8 dev lo

export SLURM_CONF=$work/slurm.conf
mkdir state spool
cat > "$SLURM_CONF" <<CONF
ClusterName=trial
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MpiDefault=none
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
NodeName=$node NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
CONF

until_true() {
    for _ in $(seq 400); do "$@" && return; sleep 1; done
    echo "gave up waiting for: $*" >&2; tail ./*.log ./*.out >&2; exit 1
}
mungekey --create --keyfile munge.key
munged --foreground --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
    --pid-file "$work/munged.pid" --seed-file "$work/munged.seed" 2> munged.log &
until_true test -S munge.socket
slurmctld -D > slurmctld.log 2>&1 &
slurmd -D > slurmd.log 2>&1 &
node_is_idle() { [ "$(sinfo -h -o %t 2>/dev/null)" = idle ]; }
until_true node_is_idle

python -c "import numpy, pywt.data; numpy.save('camera.npy', pywt.data.camera() / 255)"
images=()
for _ in $(seq 24); do images+=(--image camera.npy); done
vamp-recon simulate transform "${images[@]}" --shape 192,192 -o 'a batch.h5'
vamp-recon run 'a batch.h5' -o plain.h5

read -r array merge < <(bash "$here/submit.sh" 'a batch.h5' merged.h5 3)
has_saved_work() { compgen -G 'merged.h5.shard0.checkpoint/done-*' > /dev/null; }
until_true has_saved_work
scancel --batch --signal=USR1 "${array}_0"  # what Slurm sends as the time limit nears
is_requeued() { [[ $(scontrol show job "${array}_0") == *JobState=PENDING*Restarts=1* ]]; }
until_true is_requeued
scontrol update "JobId=${array}_0" StartTime=now
has_merged() { [[ $(scontrol show job "$merge") == *JobState=COMPLETED* ]]; }
until_true has_merged

grep 'Stopped by SIGUSR1' "slurm-${array}_0.out"
python -c "
import h5py, numpy
plain, merged = (h5py.File(name)['x'][()] for name in ('plain.h5', 'merged.h5'))
assert numpy.array_equal(plain, merged)
print(f'{len(merged)} items in 3 shards, one requeued: the same bits as a plain run')"
