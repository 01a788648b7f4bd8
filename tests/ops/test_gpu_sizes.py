"""Problems that only a GPU has room or time for."""

import pytest

import fa_course as fa

pytestmark = pytest.mark.gpu

STEPS = fa.steps("attention")


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    yield module
    module.cuda.empty_cache()


def dtype_of(torch, step):
    return torch.half if fa.step("attention", step).precision == "fp16" else torch.float


@pytest.mark.parametrize("step", STEPS)
def test_more_heads_than_a_grid_has_rows(torch, step):
    q, k, v = torch.randn(3, 2, 32769, 1, 8, device="cuda", dtype=dtype_of(torch, step))
    torch.testing.assert_close(fa.attention(q, k, v, step=step), v)


@pytest.mark.parametrize("step", STEPS)
def test_more_than_two_billion_elements(torch, step):
    if torch.cuda.mem_get_info()[1] < 40 * 2**30:
        pytest.skip("needs 40 GiB of GPU memory")
    dtype = dtype_of(torch, step)
    q = torch.zeros(2, 2**23 + 5, 128, device="cuda", dtype=dtype)
    q[-1, -1].normal_()
    k, v = torch.randn(2, 2, 2, 128, device="cuda", dtype=dtype)
    result = fa.attention(q, k, v, step=step, out=torch.full_like(q, torch.nan))
    expected = fa.reference("attention", q[-1, -2:].cpu(), k[-1].cpu(), v[-1].cpu())
    assert fa.error(result[-1, -2:].cpu(), expected).absolute < (4e-3 if dtype == torch.half else 1e-4)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_long_sequence_needs_no_memory_beyond_its_output(torch, dtype):
    q, k, v = torch.randn(3, 1, 1, 131072, 64, device="cuda", dtype=getattr(torch, dtype))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = fa.attention(q, k, v, causal=True)
    assert torch.cuda.max_memory_allocated() - before == result.nbytes
    expected = fa.reference("attention", q[0, 0, -1:].cpu(), k[0, 0].cpu(), v[0, 0].cpu())
    assert fa.error(result[0, 0, -1:].cpu(), expected).relative < (1e-3 if dtype == "float16" else 1e-5)
