#!/usr/bin/env bash
# Every GPU check and timing: benchmarks/gpu.sh DATA, where DATA/brain holds fastMRI-format scans.
# Each part has a time limit, and they add up to under 10 minutes.
# The paper's table at its full length is `benchmarks/features.py --parts paper-brain methods --device cuda`.
set -euo pipefail
data=$(realpath "${1:?give the folder that holds brain/}")
cd "$(dirname "$0")/.."
runs=$(mktemp -d)
trap 'rm -rf "$runs"' EXIT

python -c 'import torch; print(torch.cuda.get_device_name())'
timeout 150 pytest -m cuda
timeout 240 python benchmarks/speed.py --data "$data" --device cuda --parts loss step embedding
timeout 180 mrifeat adapt --anatomy brain --data "$data/brain" --config paper --device cuda --out "$runs"
grep -E 'seconds_per_step|training_seconds' "$runs/run.json"
