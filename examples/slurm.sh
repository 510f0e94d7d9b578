#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=02:00:00
#SBATCH --requeue
#
# sbatch examples/slurm.sh DATA
#
# Compute nodes are often offline, so first fetch the ImageNet weights on the login node:
#     hf download timm/resnet18.tv_in1k model.safetensors --local-dir weights
# The output folder must be on a file system that every node sees. With --resume, a requeued job continues.

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node gpu \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_node:29500" \
    -m mrifeat -- adapt --anatomy brain --data "$1" --config large --weights weights/model.safetensors --resume
