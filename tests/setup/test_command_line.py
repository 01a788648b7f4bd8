"""`fa-course check` and `fa-course lab`, as a user runs them."""

import os
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request

import numpy as np
import pytest
from typer.testing import CliRunner

import fa_course as fa
from fa_course import checks, ops
from fa_course.cli import app, main
from fa_course.workspace import first_lesson


def test_check_prints_each_error_beside_its_bound(any_backend):
    result = CliRunner().invoke(app, ["check", "attention", "coalesced"])
    rows = re.findall(r"coalesced fp32 +(.+?) +(\S+) <= 1.0e-05 +(\S+) <= 1.0e-04 +ok", result.output)
    assert result.exit_code == 0 and f"All {len(rows)} checks passed" in result.output
    assert rows[0][0] == "real sample" and len(rows) > 3
    assert all(0 < float(relative) < 1e-5 for _, relative, _ in rows)


def one_element_off(operation, inputs, name, out, **options):
    out[...] = operation.reference(*inputs, **options)
    out.flat[-1] += 2e-4
    return out


def writes_nothing(operation, inputs, name, out, **options):
    return out


def raises(operation, inputs, name, out, **options):
    raise RuntimeError("the kernel fell over")


@pytest.mark.parametrize(
    ("call", "symptom"), [(one_element_off, "2.0e-04 > "), (writes_nothing, "inf > "), (raises, "fell over")]
)
def test_check_fails_a_wrong_step_and_carries_on(monkeypatch, call, symptom):
    monkeypatch.setattr(checks.dispatch, "call", call)
    result = CliRunner().invoke(app, ["check", "attention", "naive", "coalesced"])
    assert result.exit_code == 1 and symptom in result.output and " ok\n" not in result.output
    assert "in: attention naive, attention coalesced." in result.output


def test_every_step_is_checked_in_every_precision_and_attention_on_the_sample():
    planned = checks.plan_checks()
    steps = [step for operation in ops.operations().values() for step in operation.steps.values()]
    assert {(c.step, c.precision) for c in planned} == {(step, p) for step in steps for p in step.precisions}
    assert {c.step.name for c in planned if c.seed is None} == set(fa.steps("attention"))
    assert len({checks.plan_checks("attention", ["naive"], seed)[-1].case.shape for seed in np.arange(5)}) == 5


@pytest.mark.parametrize(("arguments", "fix"), [(["atention"], "attention"), (["attention", "nave"], "naive")])
def test_a_bad_name_gets_one_message_that_lists_the_good_ones(monkeypatch, arguments, fix):
    monkeypatch.setattr(sys, "argv", ["fa-course", "check", *arguments])
    with pytest.raises(SystemExit, match=f"^Error: .*{arguments[-1]}.*use one of.*{fix}"):
        main()


def test_the_command_line_starts_without_numba_or_plots():
    code = "import sys, fa_course.cli; print(sorted({'numba', 'matplotlib', 'torch'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def fetch(url):
    """Jupyter prints its address a moment before it listens there."""
    while True:
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read()
        except urllib.error.URLError as error:
            if not isinstance(error.reason, ConnectionRefusedError):
                raise
            time.sleep(0.1)


@pytest.mark.timeout(120)
def test_lab_serves_the_first_lesson_on_loopback_behind_a_token(tmp_path):
    pytest.importorskip("jupyterlab", reason="needs JupyterLab, which this install left out")
    settings = '{"ServerApp": {"ip": "127.0.0.2"}, "IdentityProvider": {"token": ""}}'
    (tmp_path / "jupyter_server_config.json").write_text(settings, encoding="utf-8")
    environment = os.environ | {f"JUPYTER_{kind}_DIR": str(tmp_path) for kind in ("CONFIG", "DATA", "RUNTIME")}
    command = [sys.executable, "-m", "fa_course", "lab", "--no-browser", "--port", "28888"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, errors="replace") as server:
        try:
            address = re.compile(r"(http://([\d.]+):\d+)/lab/tree/(\S+)\?token=(\w+)")
            site, host, lesson, token = next(filter(None, map(address.search, server.stderr))).groups()
            assert (host, lesson) == ("127.0.0.1", first_lesson()) and (tmp_path / "lessons" / lesson).exists()
            assert b'"cells"' in fetch(f"{site}/api/contents/{lesson}?token={token}")
            with pytest.raises(urllib.error.HTTPError, match="403"):
                fetch(f"{site}/api/contents/{lesson}")
        finally:
            server.kill()
