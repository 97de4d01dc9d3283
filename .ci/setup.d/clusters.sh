# The batch systems that the factory is tested against.
apt_install slurmctld slurmd slurm-client munge openssh-server openssh-client
conda_env "$PEERS/kubernetes" kubernetes-server kubernetes-client etcd
conda_env "$PEERS/htcondor" htcondor-utils
export WORKYARD_TEST_KUBERNETES="$PEERS/kubernetes" WORKYARD_TEST_HTCONDOR="$PEERS/htcondor"
# sshd, when run by root, needs this directory, which its service would have made.
[ "$(id -u)" != 0 ] || mkdir -p /run/sshd
