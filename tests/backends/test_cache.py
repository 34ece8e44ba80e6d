from concurrent.futures import ThreadPoolExecutor

import numpy as np
from backend_cases import SMALL

from hsganet.runtime import cache
from hsganet.runtime.backends import open_backend
from hsganet.runtime.phantom import phantom_pair


def test_the_compiled_model_cache_is_only_ever_a_shortcut(small_paper, tmp_path, monkeypatch):
    pair = phantom_pair(SMALL)

    def answer():
        return open_backend(small_paper[1], threads=1).predict(pair.moving, pair.fixed)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with ThreadPoolExecutor(2) as pool:
        cold, racing = pool.map(lambda _: answer(), range(2))
    [entry] = (tmp_path / "hsganet").glob("*.bin")
    written = entry.stat().st_ino
    warm = answer()
    assert entry.stat().st_ino == written
    entry.write_bytes(entry.read_bytes()[:-1000] + bytes(1000))
    damaged = answer()
    monkeypatch.setenv("XDG_CACHE_HOME", str(entry))  # a file, so no folder can be made in it, even by root
    for other in (racing, warm, damaged, answer()):
        np.testing.assert_array_equal(other, cold)


def test_the_cache_does_not_grow_without_end(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for n in range(20):
        cache.write(str(n), bytes([n]))
    assert len(list((tmp_path / "hsganet").iterdir())) == 16
    assert cache.read("19") == bytes([19])
