"""`fa.emulate_cuda`: ordinary Numba CUDA code, with no GPU."""

import math
import os

import numpy as np
import pytest
from numba import cuda, guvectorize, vectorize

import fa_course as fa
from fa_course.hardware.driver import Driver


@cuda.jit
def double(x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] += x[i]


@pytest.fixture
def session():
    with fa.emulate_cuda() as session:
        yield session


def test_it_is_undone_by_one_call_however_often_it_was_made(monkeypatch):
    monkeypatch.delenv("FA_COURSE_BACKEND")
    before = dict(vars(cuda)), dict(vars(type(double)))
    assert fa.emulate_cuda() is fa.emulate_cuda()
    assert cuda.to_device is not before[0]["to_device"] and cuda.is_available()
    fa.emulate_cuda(False)
    assert all(vars(cuda)[name] is value for name, value in before[0].items())
    assert dict(vars(type(double))) == before[1] and "FA_COURSE_BACKEND" not in os.environ


def test_it_says_that_a_gpu_is_set_aside(monkeypatch, capsys):
    monkeypatch.setattr("fa_course.virtual_gpu.session.ask_driver", lambda: Driver((13, 0), "NVIDIA L4"))
    with fa.emulate_cuda():
        assert "NVIDIA L4 is set aside" in capsys.readouterr().err


def test_a_device_array_is_a_copy_and_its_slices_are_views(session):
    host = np.arange(12, dtype=np.float32)
    device = cuda.to_device(host)
    double[1, 32](device[4:8])
    double.forall(4)(device.reshape(3, 4)[2])
    device[0] = 7
    assert device.copy_to_host().tolist() == [7, 1, 2, 3, *range(8, 24, 2)] and host.tolist() == list(range(12))
    assert session.launches["double"] == 2 and session.traces["double"].global_store_bytes == 32


def test_host_arrays_are_copied_in_and_out(session):
    plain, only_in, managed = np.ones(4), np.ones(4), cuda.managed_array(4)
    managed[:] = 1
    for argument in (plain, cuda.In(only_in), managed):
        double[1, 4, cuda.stream()](argument)
    assert (plain[0], only_in[0], managed[0]) == (2, 1, 2)


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda d: d + 1, TypeError, "unsupported operand"),
        (lambda d: d.sum(), AttributeError, "copy_to_host"),
        (lambda d: d[[0, 1]], TypeError, "integers and slices"),
        (lambda d: d.copy_to_device(np.ones((4, 4), np.float32)), TypeError, "incompatible dtype"),
        (lambda d: d.copy_to_host(np.ones(3)), ValueError, "incompatible shape"),
        (lambda d: d[:, :2].reshape(8), NotImplementedError, "copying"),
        (lambda d: cuda.to_device(np.ones(8)[::2]), ValueError, "non-contiguous"),
        (lambda d: double[1, 4, 1024](d), TypeError, "stream"),
        (lambda d: cuda.select_device(1), IndexError, "one device"),
        (lambda d: d.get_ipc_handle(), fa.KernelError, "get_ipc_handle"),
        (lambda d: double.inspect_asm(), fa.KernelError, "inspect_asm"),
        (lambda d: cuda.get_current_device().CLOCK_RATE, fa.KernelError, "CLOCK_RATE"),
    ],
)
def test_misuse_and_what_needs_a_gpu_are_named(session, misuse, error, words):
    with pytest.raises(error, match=words):
        misuse(cuda.to_device(np.ones((4, 4))))


def test_fresh_memory_is_not_zeros(session):
    assert np.isnan(cuda.device_array((2, 3)).copy_to_host()).all()
    assert cuda.device_array_like(np.zeros(5, np.int32)).copy_to_host().all()


def test_signatures_cast_arguments_and_results(session):
    @cuda.jit("int32(float32)", device=True)
    def whole(x):
        return x

    @cuda.jit("void(float64[::1], float32, uint8)")
    def store(out, x, n):
        out[0], out[1], out[2], out[3] = x, n, whole(2.75), whole(2**24 + 1)

    out = np.zeros(4)
    store[1, 1](out, 0.1, 257)
    assert out.tolist() == [float(np.float32(0.1)), 1, 2, 2**24]
    with pytest.raises(fa.KernelError, match="`out` is a 1-D float32 array"):
        store[1, 1](out.astype(np.float32), 0.1, 1)
    with pytest.raises(TypeError, match="`n` is a float"):
        store[1, 1](out, 0.1, 1.5)


def test_one_of_several_signatures_is_chosen(session):
    @cuda.jit(["(float64[::1], float64)", "(float64[::1], int64)"])
    def add(out, x):
        out[0] = x + 2**60 - 2**60

    out = np.zeros(2)
    add[1, 1](out, np.int32(3))
    add[1, 1](out[1:], np.float32(3))
    assert out.tolist() == [3, 0]
    with pytest.raises(TypeError, match="No matching definition"):
        add[1, 1](np.zeros(1, np.int8), 1)


def test_specialize_fixes_the_types(session):
    special = double.specialize(np.ones(2, np.float32))
    assert special.specialized and not double.specialized
    with pytest.raises(fa.KernelError, match="float64"):
        special[1, 2](np.ones(2))


def test_elapsed_time_is_not_a_number_and_says_why_once(session, capsys):
    start, end = cuda.event(), cuda.event()
    with pytest.raises(RuntimeError, match="record"):
        start.elapsed_time(end)
    start.record(), end.record()
    assert math.isnan(start.elapsed_time(end)) and math.isnan(cuda.event_elapsed_time(start, end))
    assert capsys.readouterr().err.count("emulator") == 1


def test_reductions_and_ufuncs(session):
    total, least = cuda.reduce(lambda a, b: a + b), cuda.reduce(lambda a, b: min(a, b))
    x = np.arange(1.0, 301.0)
    assert (total(x), least(cuda.to_device(x), init=9)) == (x.sum(), 1)

    @vectorize(["float64(float64, float64)"], target="cuda")
    def subtract(a, b):
        return a - b

    @guvectorize(["void(float64[:], float64[:])"], "(n)->()", target="cuda")
    def last(row, out):
        out[0] = row[row.size - 1]

    assert np.array_equal(subtract(cuda.to_device(x), 1.0).copy_to_host(), x - 1)
    assert last(x.reshape(3, 100)).tolist() == [100, 200, 300]


def test_the_courses_functions_take_device_arrays(session):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 8, 16), np.float32)
    expected = fa.attention(q, k, v, step="naive")
    assert np.array_equal(fa.attention(*map(cuda.to_device, (q, k, v)), step="naive"), expected)
    device = cuda.to_device(np.ones(4))
    fa.launch(double)[1, 4](device)
    assert fa.trace(double)[1, 4](device).global_store_requests == 1 and device[3] == 4


@pytest.mark.gpu
def test_the_gpu_comes_back():
    with fa.emulate_cuda() as session:
        double[1, 4](cuda.to_device(np.ones(4)))
        fa.launch(double)[1, 4](np.ones(4))
    device = cuda.to_device(np.ones(4))
    double[1, 4](device)
    assert device.__cuda_array_interface__ and device[0] == 2 and session.launches.total() == 1
    assert fa.backend() == "gpu"
