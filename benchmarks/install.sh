#!/bin/sh
# Install the peers into a folder outside the checkout. Needs python3 and micromamba; mpi4py needs Open MPI.
# Usage: benchmarks/install.sh [FOLDER]    (default: $WORKYARD_PEERS, or ~/.cache/workyard-peers)
set -eu
peers=${1:-${WORKYARD_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/workyard-peers}}
mkdir -p "$peers"

[ -x "$peers/venv/bin/pip" ] || python3 -m venv "$peers/venv"
"$peers/venv/bin/pip" install --quiet 'dask[distributed]' dask-jobqueue parsl ray mpi4py pandas scikit-learn onnxruntime huggingface_hub
"$peers/venv/bin/hf" download --quiet Xenova/all-MiniLM-L6-v2 onnx/model.onnx --local-dir "$peers/minilm"

conda_env() {
    folder=$peers/$1
    shift
    [ -d "$folder/bin" ] || micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "$@"
}
conda_env cctools python=3.11 ndcctools=7.16.4 cloudpickle numpy
conda_env parallel parallel

echo "Installed. Run: python -m benchmarks --peers $peers"
