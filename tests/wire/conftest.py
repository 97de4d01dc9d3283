import pytest


@pytest.fixture
def password_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("password") / "file"
    path.write_bytes(b"open sesame\n")
    return path


@pytest.fixture
def workdir(tmp_path_factory):
    return tmp_path_factory.mktemp("workdir")


@pytest.fixture
def stock_worker(cctools, processes, workdir):
    def start(port, *flags):
        size = ["--cores=2", "--memory=1000", "--disk=1000", "-s", workdir, "-i", 1, "-b", 1]
        return processes.start(cctools / "bin/work_queue_worker", *size, *flags, "127.0.0.1", port)

    return start


@pytest.fixture
def dropin_worker(processes, workdir):
    def start(*words, **options):
        size = ["--cores=2", "--memory=1000", "--disk=1000", "-s", workdir]
        return processes.python(
            "-m", "workyard.workqueue.dropin", "work_queue_worker", *size, *words, **options
        )

    return start
