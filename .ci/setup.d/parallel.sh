# GNU parallel, beside which `workyard run` is tested.
conda_env "$PEERS/parallel" parallel
export WORKYARD_TEST_PARALLEL="$PEERS/parallel"
