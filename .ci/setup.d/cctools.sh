# Stock CCTools, which the compatibility tests run beside Workyard.
conda_env "$PEERS/cctools" python=3.11 ndcctools=7.16.4 cloudpickle
export WORKYARD_TEST_CCTOOLS="$PEERS/cctools"
