import functools
import gc
import os
import warnings
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import typer
from helpers import require, short_reports, write_tables
from hypothesis import HealthCheck, settings
from link_helpers import quick_training, train_on_clubs

import margat
from margat import _jit, _progress

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_jit.Announcer.spoke, _progress._FIRST_LINE = True, 1e9  # so that what a command prints doesn't depend on its speed

if folder := os.environ.get("MARGAT_DATA"):
    os.environ["MARGAT_DATA"] = str(Path(folder).resolve())  # tests change directory
gc.set_threshold(100_000)  # as the command does
os.fsync = lambda _: None  # no test cuts the power, and thousands of files would each wait for the disk
typer.main.get_command = functools.cache(typer.main.get_command)  # or each `command` builds the whole parser anew

# The files that `make quick` leaves out. They start first and in this order, so that the workers end together.
# The first two need different kernels, so that the workers don't both compile the same ones. `distributed` comes after
# the files that compile its kernels, or each of its ranks would.
SLOW = """
docs backends queries layers honest_scores training history report reproduce future distributed leaks interface server
question_options question_labels questions next_links links link_inputs link_audit link_errors linked_tables time
analysis regression datasets releases text_models crashes label_inputs geometric tracing runs databases timed_training
economies scaling light decisions reasons table_stores link_scores link_ends cleaning report_privacy negative_totals
plain_rules live_databases text_files limited_machines server_in_use time_zones question_types question_times
true_reasons
"""


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """The workers, and the commands that they start, share the cores. Libraries read these as they are imported."""
    os.environ.update(OMP_NUM_THREADS="1", POLARS_MAX_THREADS="1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(SLOW.split())}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))
    for item in items:
        if item.path.stem in places:
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("data"):
        require(
            Path(os.environ.get("MARGAT_DATA", "absent"), "cora").is_dir(), "MARGAT_DATA does not name the data sets"
        )


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _short_reports(request):
    with nullcontext() if request.node.get_closest_marker("full_report") else short_reports():
        yield


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def tables(tmp_path_factory):
    """A folder with nodes.csv and edges.csv. Tests must not change it."""
    return write_tables(tmp_path_factory.mktemp("tables"))


@pytest.fixture(scope="session")
def trained(tables, tmp_path_factory):
    """The model, the graph and the run's folder."""
    graph, folder = (
        margat.read_graph(tables / "nodes.csv", tables / "edges.csv"),
        tmp_path_factory.mktemp("trained") / "run",
    )
    with warnings.catch_warnings(action="error", category=margat.MargatWarning):
        model = margat.NodeClassifier(epochs=60).fit(graph)
    model.save(folder)
    return model, graph, folder


@pytest.fixture(scope="module")
def few_pairs():
    with quick_training():
        yield


@pytest.fixture(scope="session")
def club_run(tmp_path_factory):
    """The folder, the edges and what `train` said. Tests must not change them."""
    with quick_training():
        return train_on_clubs(tmp_path_factory.mktemp("clubs"))
