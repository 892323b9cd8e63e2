import os
import subprocess
import sys

import numpy as np
import platformdirs
import pytest

from jaxminimax.cli import cache
from jaxminimax.kernels import devices, executables

SCRIPT = """
import sys
from jaxminimax.cli import app, main
@app.app.command()
def double():
    import jax, numpy
    from jaxminimax.kernels import executables
    hits, traces = [], []
    jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
    @executables.jit
    def volume(matrix):
        traces.append(1)
        return abs(jax.numpy.linalg.qr(matrix)[1].diagonal().prod()).round()
    kept = executables.start(volume, numpy.array([[6, 1], [0, 7]], "float32")).result()
    print(int(jax.jit(lambda x: 2 * x)(21)), int(kept), sum(hits), len(traces))
    assert jax.config.jax_compilation_cache_max_size > 0
sys.argv = ["jaxminimax", "double"]
sys.exit(main())
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user who has set nothing, and whose cache folder is this one."""
    own = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    monkeypatch.setattr(os, "environ", own | {"HOME": str(tmp_path), "WIN_PD_OVERRIDE_LOCAL_APPDATA": str(tmp_path)})
    return tmp_path


@pytest.mark.long
def test_a_second_run_finds_its_programs_and_a_damaged_cache_heals_in_silence(home):
    def run():
        done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, env=os.environ)
        assert (done.returncode, done.stderr) == (0, "")
        return list(map(int, done.stdout.split()))

    assert run() == [42, 42, 0, 1]
    assert run() == [42, 42, 1, 0]
    (entry,), (kept,) = home.rglob("*lambda*-cache"), home.rglob("*.program")
    assert entry.parent.stat().st_mode & 0o077 == 0
    for path in entry, kept:
        path.write_bytes(path.read_bytes()[:50])
    assert run() == [42, 42, 0, 1]
    assert not entry.exists()


def test_a_folder_that_cannot_be_made_or_written_is_done_without(home, monkeypatch):
    (home / "file").touch()
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: home / "file")
    with cache.kept_programs():
        assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: home)
    monkeypatch.setattr(os, "access", lambda *_: False)
    with cache.kept_programs():
        assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


@pytest.mark.parametrize("chosen", ["", "elsewhere"])
def test_the_users_own_choice_of_cache_stands(home, chosen):
    os.environ["JAX_COMPILATION_CACHE_DIR"] = chosen
    before = dict(os.environ)
    with cache.kept_programs():
        assert os.environ == before
    assert not list(home.iterdir())


def test_executables_are_told_apart_by_shape_setting_and_route_and_the_oldest_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMINIMAX_EXECUTABLES", str(tmp_path))

    @executables.jit
    def total(values, *, power=1):
        return devices.by_platform(cpu=lambda: values.sum() ** power, accelerator=lambda: -values.sum())

    with devices.forced("cpu"):
        assert executables.start(total, np.ones(2)).result() == 2
        (first,) = tmp_path.iterdir()
        os.utime(first, (0, 0))
        monkeypatch.setattr(executables, "MOST_BYTES", 1.5 * first.stat().st_size)
        assert executables.start(total, np.ones(3)).result() == 3
        (left,) = tmp_path.iterdir()
        assert left != first
        assert executables.start(lambda: total(np.ones(3), power=2)).result() == 9
    with devices.forced("accelerator"):
        assert executables.start(total, np.ones(3)).result() == -3
