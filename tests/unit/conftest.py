import pytest


@pytest.fixture(params=["yaml", "jsonnet"])
def form(request):
    """Each of a package's manifest forms."""
    return request.param
