"""Which tests run on this machine, and on which backend.

A test runs on the emulator, so that it means the same everywhere. One that is marked `gpu`, or that asks for the
`any_backend` fixture, gets the machine's own backend instead.
"""

import os
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "course", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("course")

ARCHITECTURES = [(7, 5), (9, 0)]
MORE_ARCHITECTURES = [(8, 0), (8, 6), (8, 9), (10, 0), (12, 0)]


def pytest_addoption(parser):
    parser.addoption(
        "--all-architectures", action="store_true", help="compile for every profile, and not only sm_75 and sm_90"
    )


def pytest_generate_tests(metafunc):
    """A test with an `architecture` argument runs once for each compute capability, given as (major, minor)."""
    if "architecture" in metafunc.fixturenames:
        more = MORE_ARCHITECTURES if metafunc.config.getoption("--all-architectures") else []
        metafunc.parametrize("architecture", sorted(ARCHITECTURES + more), ids=lambda cc: f"sm_{cc[0]}{cc[1]}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Choose the backend around the whole test, so that its module's fixtures see the choice too."""
    with pytest.MonkeyPatch.context() as patch:
        is_test = isinstance(item, pytest.Function)  # and not a notebook's cell
        if is_test and not item.get_closest_marker("gpu") and "any_backend" not in item.fixturenames:
            patch.setenv("FA_COURSE_BACKEND", "emulator")
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from fa_course.hardware import backend

        if backend() != "gpu":
            pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("compiler"):
        from fa_course.runtime import compiler

        if not compiler.available():
            pytest.skip(f"needs NVIDIA's compiler: {compiler.unavailable_reason()}")


@pytest.fixture(autouse=True)
def no_old_plans():
    """A plan that one test made under its patches must not serve the next."""
    yield
    if prepare := sys.modules.get("fa_course.ops.prepare"):
        prepare.forget()


@pytest.fixture
def any_backend():
    """The machine's own backend, "gpu" or "emulator"."""
    from fa_course.hardware import backend

    return backend()


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    """Keep the tests out of the user's cache, unless `FA_COURSE_CACHE` names one for them."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("FA_COURSE_CACHE", os.environ.get("FA_COURSE_CACHE") or folder)
        yield
