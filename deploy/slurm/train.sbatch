#!/usr/bin/env bash
# Usage: sbatch [SBATCH_OPTIONS] deploy/slurm/train.sbatch PROGRAM [ARGS...]
# Runs one rank of PROGRAM for each GPU. Options of sbatch replace those below.
#SBATCH --job-name=halay
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
# SIGTERM two minutes before the time limit, so that the ranks save their work.
#SBATCH --signal=TERM@120
set -euo pipefail

# srun passes the environment on, so the token is on no command line.
HALAY_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export HALAY_TOKEN OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
unset HALAY_TOKEN_FILE

# A rank takes the GPU of its local rank, so each must see all of its node's.
exec srun --cpus-per-task="$OMP_NUM_THREADS" --gpu-bind=none --label "$@"
