# Libraries that the examples use, and real Work Queue programs. Parsl's tests need an older pytest.
in_background pip install -q dask optuna pandas pyarrow scikit-learn torch==2.13.0
python -m venv "$PEERS/clients"
in_background "$PEERS/clients/bin/pip" install -q -e . 'parsl[monitoring]==2026.11.30' 'pytest<9' \
    shadho==0.4.5 pyrameter==0.3.5.post3 pygam==0.12.0
export WORKYARD_TEST_CLIENTS="$PEERS/clients"

# The last series of coffea with a Work Queue executor. It needs numpy 1.
python -m venv --without-pip "$PEERS/coffea"
in_background pip --python "$PEERS/coffea/bin/python" install -q --no-compile coffea==0.7.31
export WORKYARD_TEST_COFFEA="$PEERS/coffea"
