import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import layerzoo as lz
from tests.helpers import topics

X, Y = topics(60, 300)


def cells(matrix=X):
    obs = pd.DataFrame({"kind": pd.Categorical(np.array(list("abcd"))[Y])}).rename("c{}".format)
    return anndata.AnnData(matrix, obs, pd.DataFrame(index=[f"G{n}" for n in range(300)]))


@pytest.mark.parametrize("form", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix, np.asarray])
def test_an_object_and_its_file_give_counts_names_ids_and_labels(form):
    (made := cells(form(X.toarray()))).write_h5ad("cells.h5ad")
    for source in (made, "cells.h5ad", anndata.read_h5ad("cells.h5ad", backed="r")):
        dataset = lz.read(source, label="kind")
        np.testing.assert_array_equal(dataset.rows.dense(slice(None)), X.toarray())
        assert (dataset.names[2], dataset.ids[2], dataset.labels[2]) == ("G2", "c2", "c")
    with pytest.raises(lz.LayerzooError, match="Did you mean 'kind'"):
        lz.read(made, label="kinds")


def test_codes_go_back_into_obsm(cli):
    cells().write_h5ad("cells.h5ad")
    cli("pretrain", "cells.h5ad", "rfn:units=6", "--name", "m", "--label", "kind")
    cli("encode", "m", "cells.h5ad", "-o", "coded.h5ad")
    coded, stack = anndata.read_h5ad("coded.h5ad"), lz.zoo.load("m")
    np.testing.assert_allclose(coded.obsm["X_layerzoo"], stack.transform(coded[:, ::-1]), atol=1e-5)
    assert (coded.X != X).nnz == 0
    assert lz.finetune(stack, coded, epochs=0).classes.tolist() == list("abcd")
