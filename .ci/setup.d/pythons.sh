# The oldest and newest supported Pythons, as conda builds them, into which the wheel is installed.
conda_env "$PEERS/python-oldest" python=3.10
conda_env "$PEERS/python-newest" python=3.15
export WORKYARD_TEST_PYTHONS="$PEERS/python-oldest/bin/python $PEERS/python-newest/bin/python"
