# The batch systems that the factory is tested against.
apt_install slurmctld slurmd slurm-client munge openssh-server openssh-client
# Tasks on several nodes run a real mpirun.
apt_install openmpi-bin
# A real pipeline runs on Slurm while its jobs are cancelled.
apt_install bwa samtools
conda_env "$PEERS/kubernetes" kubernetes-server kubernetes-client etcd
conda_env "$PEERS/htcondor" htcondor-utils
# Grid Engine is only unpacked: installing it would bring a mail server, and put qsub on everyone's PATH.
if [ ! -e "$PEERS/gridengine/usr/lib/gridengine/qsub" ]; then
    apt-get update -qq
    (
        cd "$(mktemp -d)" && trap 'rm -r "$PWD"' EXIT
        apt-get download -qq gridengine-{client,common,exec,master} libjemalloc2
        for package in *.deb; do dpkg --extract "$package" "$PEERS/gridengine"; done
    )
fi
apt_install libhwloc15 libdb5.3
# Its daemons load their plug-ins from this place and no other.
[ -e /usr/lib/gridengine ] || ln -sfn "$PEERS/gridengine/usr/lib/gridengine" /usr/lib/gridengine
export WORKYARD_TEST_GRIDENGINE="$PEERS/gridengine"
export WORKYARD_TEST_KUBERNETES="$PEERS/kubernetes" WORKYARD_TEST_HTCONDOR="$PEERS/htcondor"
# sshd, when run by root, needs this directory, which its service would have made.
[ "$(id -u)" != 0 ] || mkdir -p /run/sshd
