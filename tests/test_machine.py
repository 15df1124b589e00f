"""The host's threads and memory, and the settings that a fit borrows."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from inspect import CO_GENERATOR
from itertools import count
from types import SimpleNamespace

import numpy as np
import proclimits
import pytest
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from pcr_kernels import host, machine
from pcr_kernels.settings import Held


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_each_worker_has_one_blas_thread():
    with threadpool_limits(2):
        before = blas_threads()
        seen = machine.in_threads(lambda _: (blas_threads(), machine.threads()), range(3), 3)
        assert seen == [({1}, 1)] * 3
        assert blas_threads() == before


def test_other_threads_can_set_limits_afterwards():
    def limited():
        with threadpool_limits(2):
            return blas_threads()

    expected = limited()
    machine.in_threads(list, range(2), 2)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == expected


class PerThread(threading.local):
    """Stands for MKL as threadpoolctl shows it, and for Accelerate."""

    user_api, internal_api, prefix, filepath = "blas", "mkl", "libmkl_rt", "libmkl_rt.so"
    num_threads, threading = 4, 0

    def info(self, *_, **__):
        names = ("user_api", "internal_api", "prefix", "filepath", "num_threads")
        return {name: getattr(self, name) for name in names}

    def set_num_threads(self, count):
        self.num_threads = count

    def BLASGetThreading(self):
        return self.threading

    def BLASSetThreading(self, model):
        self.threading = model


def load(monkeypatch, *libraries):
    controller = ThreadpoolController()
    controller.lib_controllers = list(libraries)
    monkeypatch.setattr(machine, "_blas", lambda: controller)


def test_a_limit_for_each_thread_reaches_the_workers(monkeypatch):
    load(monkeypatch, mkl := PerThread())
    assert machine.in_threads(lambda _: mkl.num_threads, range(4), machine.threads()) == [1] * 4
    assert mkl.num_threads == 4


def test_accelerate_gets_a_worker_for_each_core(monkeypatch):
    load(monkeypatch)
    monkeypatch.setattr(machine, "_accelerate", lambda library=PerThread(): library)  # noqa: B008
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    model = machine._accelerate().BLASGetThreading
    assert machine.in_threads(lambda _: model(), range(8), machine.threads()) == [1] * 8
    assert model() == 0
    monkeypatch.setenv("OMP_NUM_THREADS", "4,2")
    assert machine.threads() == 4
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "3")
    assert machine.threads() == 3
    machine._accelerate().BLASSetThreading(1)
    assert machine.threads() == 1


def interrupted_everywhere(context):
    """Use a context again and again, with an interrupt at its first call or return, its second...

    Those are the places where Python runs a signal's handler.
    """
    for place in count():
        events = count()

        def interrupt(frame, event, _, events=events, place=place):
            # Unlike a signal, an error from a profiler would skip a generator's `finally`.
            resumed = event in ("call", "return") and frame.f_code.co_flags & CO_GENERATOR
            if not resumed and next(events) == place:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            with context():
                pass
            sys.setprofile(None)
        except KeyboardInterrupt:
            pass
        if next(events) <= place:
            return
        yield


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_no_interrupt_leaves_blas_lowered():
    with threadpool_limits(2):
        libraries, before = machine._blas(), machine.threads()
        expected = libraries.info()
        for _ in interrupted_everywhere(machine.single_threaded_blas):
            assert libraries.info() == expected
        with machine.single_threaded_blas():
            assert machine.threads() == before
            assert blas_threads() == {1}
    with threadpool_limits(1):
        assert machine.threads() == 1


def test_no_interrupt_leaves_a_setting_held():
    settings = {"precision": "tf32"}

    def save():
        before = dict(settings)
        return lambda: settings.update(before)

    held = Held(save, lambda: settings.update(precision="ieee"))
    for _ in interrupted_everywhere(held.hold):
        assert settings["precision"] == "tf32"
    with held.hold():
        with held.hold():
            pass
        assert settings["precision"] == "ieee"
    assert settings["precision"] == "tf32"


@pytest.mark.parametrize(
    ("budget", "limit"), [(None, 1 << 28), (SimpleNamespace(limit=1000), 1000)]
)
def test_the_memory_limit_is_the_tightest(monkeypatch, budget, limit):
    monkeypatch.setattr(proclimits, "get_machine_memory_bytes", lambda: 1 << 28)
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: budget)
    assert machine.memory_limit() == limit


@pytest.mark.parametrize("p", [16, 50, 96])
def test_the_product_by_strips_is_the_product(monkeypatch, dtype, p):
    monkeypatch.setattr(machine, "widest_small_product", lambda itemsize: 96)
    block = np.random.default_rng(0).normal(size=(1100, p)).astype(dtype)
    exact = block.T.astype(float) @ block
    np.testing.assert_allclose(host.gram(block), exact, atol=1100 * 10 * np.finfo(dtype).eps)
