import numpy as np

import fa_course as fa

rng = np.random.default_rng(0)
q, k, v = (rng.standard_normal((heads, n, 32)).astype(np.float16) for heads, n in ((4, 3), (2, 50), (2, 50)))
options = {"causal": True, "query_offset": 50 - 3}
out = fa.attention(q, k, v, **options)
assert fa.error(out, fa.reference("attention", q, k, v, **options)).relative < 1e-3
