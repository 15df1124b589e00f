"""What ``python -m gpu_tests`` adds to pytest, to run the ordinary tests' bodies on a GPU."""

import os
import re

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the host's cores
    os.environ.setdefault("OMP_NUM_THREADS", "2")

from . import fake_cupy

if os.getenv("GPU_REHEARSAL"):
    fake_cupy.install()

# A GPU machine often has no network. It may lack these, but nothing else.
OPTIONAL = re.compile(
    r"No module named '(array_api_strict|clevercsv|dask|distributed|openpyxl|polars|pyarrow"
    r"|python_calamine|xlsxwriter)"
)


def pytest_collection_modifyitems(items):
    items[:] = [
        item for item in items if "lib" in item.fixturenames or item.path.parent.name == "gpu_tests"
    ]


def _skip_if_optional(report):
    if report.failed and (missing := OPTIONAL.search(report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, missing[0])
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skip_if_optional((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skip_if_optional((yield))
