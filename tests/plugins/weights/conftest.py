import pytest


@pytest.fixture(scope="session")
def torch(needs):
    return needs("torch")
