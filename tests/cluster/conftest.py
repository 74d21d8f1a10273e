import pytest

from tests.support.cluster import audited_sandbox, crd, documents
from tests.support.command import EXAMPLES
from tests.support.operator import Lab


@pytest.fixture(scope="session")
def cluster():
    examples = [documents(EXAMPLES / name / "crd.yaml")[0] for name in ("webapp", "tenant", "database")]
    with audited_sandbox(crd("Thing"), crd("Plain", status=False), crd("Global", "Cluster"), *examples) as client:
        yield client


@pytest.fixture
def lab(cluster, tmp_path):
    lab = Lab(cluster, tmp_path)
    yield lab
    lab.close()
