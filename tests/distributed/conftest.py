import pytest

from es.compilers.clang.toolchain import find_toolchain
from es.distributed.daemon.server import Worker, WorkerSettings
from es.distributed.daemon.store import Store
from es.distributed.transport import Address
from tests.distributed.support import Hold, holding_clang
from tests.support import OZ_RULE


@pytest.fixture(scope="session")
def holding(toolchain, tmp_path_factory):
    return find_toolchain(holding_clang(tmp_path_factory.mktemp("holding") / "clang", toolchain))


@pytest.fixture
def hold():
    hold = Hold()
    yield hold
    hold.release()


@pytest.fixture(scope="session")
def job(corpus):
    """The quickest real job that asks a question."""
    return min(corpus.modules, key=lambda module: module.bitcode.size).job(OZ_RULE)


@pytest.fixture
def serve(toolchain, tmp_path):
    """Starts workers in this process. Each has its `address` and `store`."""
    workers = []

    def start(capacity=1 << 30, listen="127.0.0.1:0", **settings):
        store = Store(tmp_path / "stores", capacity)
        worker = Worker(WorkerSettings(**{"toolchain": toolchain, "slots": 1, **settings}), store)
        worker.address, worker.store = worker.start(Address.parse(listen, "")), store
        workers.append(worker)
        return worker

    yield start
    for worker in workers:
        worker.stop()
        worker.store.close()
