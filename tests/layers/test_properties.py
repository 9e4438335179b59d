"""Properties of the spec parser and of sparse codes."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

import layerzoo as lz
from layerzoo.layers.specs import format_spec, parse_spec

words = st.from_regex(r"[a-z][a-z_-]{0,8}", fullmatch=True).filter(
    lambda w: w not in ("true", "false", "none")
)
values = (
    st.none()
    | st.booleans()
    | st.integers(-(10**12), 10**12)
    | st.floats(allow_nan=False, allow_infinity=False)
    | words
)


@given(words, st.dictionaries(words, values, max_size=4))
def test_a_spec_reads_back_as_it_was_written(name, options):
    assert repr(parse_spec(format_spec(name, options))) == repr((name, options))


@given(st.text() | st.text("units=,:019.e- ").map("rfn:units={}".format))
def test_any_text_is_a_layer_or_a_clear_error(text):
    with contextlib.suppress(lz.LayerzooError):
        assert isinstance(lz.layer(text), lz.PretrainableLayer)


def drawn_codes(rng, rows, columns, entries):
    codes = lz.SparseCodes(
        rng.integers(columns, size=(rows, entries), dtype="int32"),
        rng.integers(-3, 4, (rows, entries)).astype("float32"),
    )
    full = np.zeros((rows, columns))
    np.add.at(full, (np.arange(rows)[:, None], codes.indices), codes.values)
    return codes, full


@pytest.mark.both_backends
@settings(max_examples=12)
@given(st.integers(1, 90), st.integers(1, 40), st.integers(1, 6), st.integers(0, 99))
def test_every_operation_on_sparse_codes_agrees_with_dense_ones(rows, columns, entries, seed):
    rng = np.random.default_rng(seed)
    (codes, full), (stored, stored_full) = (
        drawn_codes(rng, n, columns, entries) for n in (5, rows)
    )
    tensors, lists = (
        lz.SparseCodes(*map(ops.convert_to_tensor, codes)),
        lz.InvertedLists(rows, columns, entries, weighted=True),
    )
    lists.store(stored)
    np.testing.assert_array_equal(lz.to_csr(codes, columns).toarray(), full)
    np.testing.assert_array_equal(lz.ops.densify(tensors, columns), full)
    np.testing.assert_array_equal(
        lz.ops.project(tensors, stored_full.T.astype("float32")), full @ stored_full.T
    )
    np.testing.assert_array_equal(lists.call(tensors), full @ stored_full.T)
