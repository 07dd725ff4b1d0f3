import matplotlib
import pytest
from hypothesis import settings
from matplotlib import pyplot
from threadpoolctl import threadpool_limits

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """The tests run in a process for each core."""
    with threadpool_limits(1):
        yield
