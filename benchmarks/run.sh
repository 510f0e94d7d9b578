#!/usr/bin/env bash
# Every benchmark: benchmarks/run.sh DATA RUNS. The first three scripts train what the others use.
# DATA holds the sets of docs/results.md in fastMRI's layout, and raw/ with the two real scans of fidelity.py.
set -euo pipefail
for script in features synthesis reconstruction references metric spots flags auditing fidelity probe figures speed commands; do
    python "$(dirname "$0")/$script.py" --data "${1:?give the data folder}" --runs "${2:?give a folder for runs}"
done
