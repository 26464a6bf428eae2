import numpy as np
import pytest

from consensio.engine import block as block_module
from tests.factories import encode_labels, simulate_discrete_crowd


@pytest.mark.parametrize("size", [1, 50, 10**6])
def test_chunks_partition_block(monkeypatch, size):
    monkeypatch.setattr(block_module, "_CHUNK_LABEL_COUNT", size)
    (block,) = encode_labels(simulate_discrete_crowd()[0], "nominal").blocks.parts
    chunks = list(block.iter_chunks())
    assert np.array_equal(np.concatenate([chunk.rater for chunk, _, _ in chunks]), block.rater)
    for chunk, units, labels in chunks:
        assert np.array_equal(chunk.sizes, block.sizes[units])
        assert np.array_equal(chunk.value, block.value[labels])
