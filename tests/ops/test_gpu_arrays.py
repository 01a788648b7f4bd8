"""Arrays that live on the GPU: PyTorch's, CuPy's and Numba's."""

import os
import statistics
import time

import numpy as np
import pytest
from numba import cuda, float32

import fa_course as fa
from fa_course.runtime import GpuArray, capabilities

pytestmark = pytest.mark.gpu

STEP = "async_pipeline"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def tensors(torch, shape=(2, 3, 150, 64), dtype="float16"):
    generator = torch.Generator("cuda").manual_seed(0)
    return [torch.randn(shape, device="cuda", dtype=getattr(torch, dtype), generator=generator) for _ in range(3)]


def assert_right(result, *inputs):
    expected = fa.reference("attention", *(array.cpu().numpy() for array in inputs))
    assert fa.error(result.cpu().numpy(), expected).within(fa.ops.Tolerance(1e-3, 4e-3))


def test_the_fragment_layout_holds():
    assert capabilities.fragment_layout_holds(0)


def test_a_tensor_gives_a_tensor(torch):
    q, k, v = tensors(torch)
    result = fa.attention(q, k, v, step=STEP)
    assert result.is_cuda and result.dtype == torch.half
    assert_right(result, q, k, v)


def test_a_repeated_call_uses_its_new_tensors(torch):
    q, k, v = tensors(torch)
    fa.attention(q, q, q)
    assert_right(fa.attention(q, k, v), q, k, v)
    for inputs in ((k, v, q), (v, q, k)):
        assert_right(fa.attention(*inputs, out=torch.full_like(q, torch.nan)), *inputs)
    with pytest.raises(ValueError, match="out overlaps k"):
        fa.attention(q, k, v, out=k)


def test_cupy_and_numba_arrays_give_their_own_kind():
    cupy = pytest.importorskip("cupy")
    host = np.random.default_rng(0).standard_normal((3, 2, 50, 32), np.float32)
    expected = fa.reference("attention", *host)
    with cupy.cuda.Stream(non_blocking=True):
        result = fa.attention(*cupy.asarray(host), step="coalesced")
        assert isinstance(result, cupy.ndarray) and fa.error(result.get(), expected).relative < 1e-5
        backwards = fa.attention(*cupy.asarray(host)[:, :, ::-1], step="coalesced")
        assert fa.error(backwards.get()[:, ::-1], expected).relative < 1e-5
    result = fa.attention(*map(cuda.to_device, host), step="coalesced")
    assert fa.error(result.copy_to_host(), expected).relative < 1e-5


def test_views_give_what_a_contiguous_copy_gives(torch):
    q, k, v = tensors(torch)
    unaligned = torch.empty(v.numel() + 2, device="cuda", dtype=v.dtype)[2:].view(v.shape).copy_(v)
    assert unaligned.data_ptr() % 16 == 4
    views = [unaligned, v.mT.contiguous().mT, v.repeat(1, 1, 2, 1)[:, :, ::2], v[:1, :1].expand_as(v)]
    for view in views:
        assert torch.equal(
            fa.attention(q, k, view, step=STEP), fa.attention(q, k, view.clone().contiguous(), step=STEP)
        )
    out = torch.empty_like(q).mT.contiguous().mT
    assert fa.attention(q, k, v, step=STEP, out=out) is out
    assert_right(out, q, k, v)


def test_a_negative_scale_and_no_keys(torch):
    q, k, v = tensors(torch)
    assert torch.equal(fa.attention(q, k, v, scale=-0.1, step=STEP), fa.attention(-q, k, v, scale=0.1, step=STEP))
    assert not fa.attention(q, k[:, :, :0], v[:, :, :0], step=STEP, out=torch.ones_like(q)).any()


def test_bad_gpu_arguments(torch):
    q, k, v = tensors(torch)
    with pytest.raises(TypeError, match="q is float32 on the GPU"):
        fa.attention(q.float(), k.float(), v.float(), step=STEP)
    with pytest.raises(TypeError, match="bfloat16"):
        fa.attention(q.bfloat16(), k, v)
    with pytest.raises(ValueError, match="needs gradients"):
        fa.softmax(q.clone().requires_grad_())
    with pytest.raises(ValueError, match="k is on the host"):
        fa.attention(q, k.cpu(), v)
    with pytest.raises(ValueError, match="out overlaps v"):
        fa.attention(q, k, v, out=v)


@pytest.mark.parametrize("step", [STEP, None])
def test_it_runs_on_the_current_stream_without_waiting(torch, step):
    q, k, v = tensors(torch)
    late = torch.zeros_like(v)
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        fa.attention(q, k, v, step=step)
        torch.cuda.synchronize()
        torch.cuda._sleep(1_000_000_000)
        late.copy_(v)
        result = fa.attention(q, k, late, step=step)
        assert not stream.query()
    stream.synchronize()
    assert_right(result, q, k, v)


@pytest.mark.parametrize("step", [STEP, None])
def test_even_a_first_call_can_be_captured_in_a_graph(torch, step):
    q, k, v = tensors(torch, (2, 3, 150, 48))
    capabilities._probe.cache_clear()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fa.attention(q, k, v, step=step)
    v.mul_(-0.5)
    graph.replay()
    assert_right(result, q, k, v)


def test_memory_freed_during_a_capture_does_not_spoil_it(torch):
    q, k, v = tensors(torch)
    unwanted, graph = GpuArray.empty((1024,), np.float32), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del unwanted
        result = fa.attention(q, k, v)
    graph.replay()
    assert_right(result, q, k, v)


@pytest.mark.parametrize("step", [STEP, None])
def test_a_call_adds_under_100_microseconds_of_python(torch, step):
    q, k, v = tensors(torch, (1, 2, 128, 64))
    if os.environ.get("PYTEST_XDIST_WORKER"):
        pytest.skip("needs the machine to itself")
    times = []
    for _ in range(500):
        start = time.perf_counter()
        fa.attention(q, k, v, step=step)
        times.append(time.perf_counter() - start)
    print(f"{statistics.median(times) * 1e6:.0f} us a call")
    assert statistics.median(times) < 100e-6


def test_launch_writes_numpy_arguments_in_place_and_allows_big_shared_memory():
    @cuda.jit
    def reverse(source, target):
        tile = cuda.shared.array(0, float32)
        i = cuda.threadIdx.x
        tile[i * 400] = source[i]
        cuda.syncthreads()
        target[i] = tile[(31 - i) * 400]

    both = np.arange(64, dtype=np.float32)
    fa.launch(reverse)[1, 32, 0, 60_000](both[::2], both[1::2])
    np.testing.assert_array_equal(both[1::2], np.arange(62, -1, -2))
    np.testing.assert_array_equal(both[::2], np.arange(0, 64, 2))


@pytest.mark.parametrize("step", ["naive", STEP])
def test_a_planned_launch_runs_through_numba_itself(step):
    chosen = fa.step("attention", step)
    dtype = np.float16 if chosen.precision == "fp16" else np.float32
    q, k, v, out = np.random.default_rng(0).standard_normal((4, 2, 70, 64)).astype(dtype)
    for launch in chosen.plan(q, k, v, out):
        fa.launch(launch.kernel)[launch.grid, launch.block, 0, launch.shared_bytes](*launch.args)
    assert fa.error(out, fa.reference("attention", q, k, v)).relative < 1e-3


def test_dlpack_is_taken_and_a_read_only_out_is_refused(torch):
    q, k, v = tensors(torch)

    class Foreign:
        __dlpack__, __dlpack_device__ = v.__dlpack__, v.__dlpack_device__

    class Frozen:
        __cuda_array_interface__ = q.clone().__cuda_array_interface__ | {"data": (v.data_ptr(), True)}

    assert_right(fa.attention(q, k, Foreign()), q, k, v)
    with pytest.raises(ValueError, match="out is read-only"):
        fa.attention(q, k, k, out=Frozen())
