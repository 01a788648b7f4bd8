import fa_course as fa

q, k, v = fa.sample()[:3]  # real activations of distilgpt2
out = fa.attention(q, k, v, causal=True)  # on the GPU if there is one, else emulated
assert fa.error(out, fa.sample().causal_output).relative < 1e-5

print(fa.trace_step(fa.step("attention", "coalesced"), q[0], k[0], v[0]))  # the source, with its counters
