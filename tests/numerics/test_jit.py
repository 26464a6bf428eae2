import numba

from consensio.numerics.jit import kernel


def test_kernel_compiles_without_writable_cache(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert kernel(lambda x: x + 1)(1) == 2
