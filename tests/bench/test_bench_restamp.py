"""`fa-course bench --restamp`, on a scratch repository that holds a copy of the package and three recorded rows."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from numba import cuda
from typer.testing import CliRunner

import fa_course as fa
from fa_course.bench import Environment, Measurement, Results
from fa_course.bench.suites import recorded, restamp
from fa_course.bench.suites.restamp_probe import machine_code
from fa_course.cli import app
from fa_course.fingerprint import fingerprint
from fa_course.hardware import EMULATED, PROFILES
from fa_course.runtime import compiler

STEPS = ("naive", "tiled", "padded")


def row(name, device=EMULATED, **more):
    run = Environment("Example GPU", "2026-01-02T03:04:05Z", device=asdict(device))
    more.setdefault("code_hash", fingerprint(fa.step("transpose", name)) if name in STEPS else "0")
    return Measurement("transpose", name, (256, 256), "fp32", step=name, rounds=(1.0,), environment=run, **more)


class Repository:
    def __init__(self, root):
        self.root, self.results = root, root / "data" / "results" / "transpose.json"
        shutil.copytree(Path(fa.__file__).parent, root / "fa_course", ignore=shutil.ignore_patterns("__pycache__"))
        Results.of(map(row, STEPS)).save(self.results)
        self.git("init")
        self.commit()

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        subprocess.run(["git", *identity, *arguments], cwd=self.root, check=True, capture_output=True)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message", "Record")

    def edit(self, file, old, new):
        path = self.root / "fa_course" / file
        assert old in (text := path.read_text(encoding="utf-8"))
        path.write_text(text.replace(old, new), encoding="utf-8")

    def bench(self, *arguments):
        command = [sys.executable, "-m", "fa_course", "bench"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(self.root), *sys.path])}
        return subprocess.run([*command, *arguments], cwd=self.root, env=environment, capture_output=True, text=True)

    def stamps(self):
        return {one["name"]: one["code_hash"] for one in json.loads(self.results.read_bytes())["rows"]}


needs_git = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


@needs_git
@pytest.mark.compiler
def test_rows_are_kept_only_if_their_machine_code_and_launches_are_the_same(tmp_path):
    repository = Repository(tmp_path / "repository")
    before, saved = repository.stamps(), shutil.copy(repository.results, tmp_path / "saved.json")
    repository.edit("kernels/transpose/naive.py", "down", "below")
    repository.edit("kernels/transpose/naive.py", "= x[batch, row, column]", "= x[batch, row, column]; pass")
    repository.edit("kernels/transpose/tiled.py", "(kernel(), x, out,", "(kernel(), out, x,")
    repository.edit("kernels/transpose/padded.py", "cuda.syncthreads()", "cuda.syncwarp()")
    done = repository.bench("transpose", "--restamp")
    assert done.returncode == 1 and "Restamped 1 rows" in done.stdout, done.stdout + done.stderr
    assert "transpose tiled: arguments" in done.stdout and "transpose padded: machine code" in done.stdout
    assert [name for name, stamp in repository.stamps().items() if stamp != before[name]] == ["naive"]
    assert "changed since: tiled, padded" in " ".join(repository.bench("--load", str(saved)).stdout.split())

    # The newest commit now has two rows that are stale in it, and an older one has their code.
    repository.commit()
    repository.git("checkout", "HEAD~", "fa_course/kernels/transpose/tiled.py")
    repository.edit("kernels/transpose/tiled.py", "    return over_tiles", "    pass\n    return over_tiles")
    repository.edit("compiler_flags.py", 'options.get("max_registers")', "255")
    repository.edit("compiler_flags.py", 'options.get("launch_bounds")', "256")
    done = repository.bench("transpose", "--restamp")
    assert done.stdout.count("Comparing") == 2 and "Restamped 0 rows" in done.stdout, done.stdout + done.stderr
    assert all(f"transpose {name}: machine code" in done.stdout for name in STEPS)


@pytest.mark.compiler
def test_machine_code_ignores_names_and_sees_tables():
    def compiled(name, table):
        def look_up(x):
            tile = cuda.shared.array(32, np.float32)
            tile[cuda.threadIdx.x] = cuda.const.array_like(table)[cuda.threadIdx.x]
            cuda.syncthreads()
            x[0] = tile[1]

        look_up.__name__ = look_up.__qualname__ = name
        return compiler.cubin(cuda.jit(look_up), compiler.signature_of([table]), (9, 0))

    table = np.arange(32, dtype=np.float32)
    first, renamed, other = compiled("a", table), compiled("a_longer_name", table), compiled("a", table + 1)
    assert first != renamed and machine_code(first) == machine_code(renamed) != machine_code(other)


def test_saved_rows_with_an_earlier_fingerprint_stay_fresh(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded, "data_dir", lambda: tmp_path)
    known = {"old": {"now": row("naive").code_hash, "except": [[7, 5]]}}
    recorded.earlier_path().write_text(json.dumps(known), encoding="utf-8")
    rows = [row("naive", code_hash="old"), row("naive", PROFILES["sm_75"], code_hash="old")]
    rows += [row("tiled", code_hash="old"), row("mine"), replace(row("mine"), own=True)]
    Results.of(rows).save(tmp_path / "saved.json")
    assert [one.stale for one in fa.load_results(tmp_path / "saved.json")] == [False, True, True, True, False]


def test_it_says_what_it_needs(tmp_path, monkeypatch):
    def error(*arguments):
        return str(CliRunner().invoke(app, ["bench", "--restamp", *arguments]).exception)

    monkeypatch.setattr(restamp, "ROOT", tmp_path)
    assert "no git checkout" in error()
    (tmp_path / ".git").mkdir()
    assert "--folder must be inside" in error("--folder", str(tmp_path.parent))
    monkeypatch.setattr(compiler, "unavailable_reason", lambda: "no toolkit")
    assert "cannot: no toolkit" in error("--folder", str(tmp_path))
