"""Every row of a file is read once, or the file is refused by its line."""

import numpy as np
import pandas as pd
import pytest

import layerzoo as lz
from tests.data.test_tables import rows_of, saved

X = np.random.default_rng(0).normal(size=(6, 12)).round(3)
SALES = "shop,a,b\nx,1,2\ny,4,5\nz,7,8\nx,2,2\ny,3,1\n"


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"fmt": "%8.3f"}, None),
        ({"fmt": "%8.3f", "header": "seed = 0\n  a   b   c"}, list("abc")),
        ({"header": "a b c"}, list("abc")),
        ({"header": "a,b,c", "delimiter": ","}, list("abc")),
        ({"header": "made on a rainy day"}, None),
        ({"fmt": "%.3f", "delimiter": " \t ", "footer": "end"}, None),
    ],
)
def test_what_numpy_writes_reads_back(options, names):
    np.savetxt("t.txt", X[:, :3], **options)
    dataset = lz.read("t.txt")
    np.testing.assert_allclose(rows_of(dataset), X[:, :3], rtol=1e-6)
    assert dataset.names == names


@pytest.mark.parametrize(
    ("text", "header", "rows"),
    [
        ("country,2019,2020\nFR,1.5,2\nDE,2,3\nIT,3,1\n", "country 2019 2020", 3),
        ("shop,2024-01-01,2024-02-01\nx,1,2\ny,2,3\n", "shop 2024-01-01 2024-02-01", 2),
        (pd.get_dummies(pd.Series(list("abcab"))).to_csv(), "(index) a b c", 5),
        (pd.DataFrame(X[:, :2]).to_csv(), "(index) 0 1", 6),
        ("colour,size\nred,big\nred,small\nblue,big\n", "colour size", 3),
        ("p,x,s\ne,x,s\ne,b,y\np,x,y\n", "0 1 2", 4),
        ("39, State-gov, 77516\n50, ?, 83311\n38, Private, 215646\n", "0 1 2", 3),
        ("AAT_ECOLI   0.49  0.29   cp\nACEA_ECOLI  0.07  0.40   im\n", "0 1 2 3", 2),
        ("1,,\n2,3,4\n5,6,8\n", "0 1 2", 3),
        ("#,name,size\n1,x,5\n2,y,3\n", "# name size", 2),
        ('x\n1\n""\n3\n\n', "x", 3),
        ("name,2019,2020\nA,1900,2000\nB,7,9\nC,1,3\n", "name 2019 2020", 3),
        ("price\n1,5\n2,25\n", "price", 2),
        ('a, b, c\n1, "x, y", 2\n3, "z", 4\n', "a b c", 2),
        ('a,note\n1,"two, short\nlines"\n2,x\n', "a note", 2),
        ('"a","b"\n"r1",1,2\n"r2",3,5\n', "(index) a b", 2),
        ("Report\nMade:,2024-01-01\n\n" + SALES, "shop a b", 5),
        (",Sales,\n" + SALES, "shop a b", 5),
        (SALES + "Total,17,18\n", "shop a b", 5),
        (SALES + ",17,18\n", "shop a b", 5),
        (SALES.replace("z", "Total"), "shop a b", 5),
    ],
)
def test_the_header_and_the_rows_are_found(text, header, rows):
    dataset = lz.read(saved(text, "t.data"))
    assert (" ".join(c.name for c in dataset.schema), len(dataset.rows)) == (header, rows)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (pd.DataFrame(X, columns=range(4000, 3976, -2)).to_csv(index=False), 1),
        (pd.DataFrame(X[:, :2]).to_csv(index=False), 1),
        ("name,1,2,3\nA,5,1,6\nB,7,9,2\nC,1,3,3\n", 1),
        ("town,10,25,60\nA,5.5,1,6\nB,7,9.5,2\nC,1,3.1,3\n", 1),
        (SALES.replace("y,4", '"y,4'), 3),
        (SALES.replace("y,", '"y,'), 3),
        ('a,b,note\n1,2,x\n3,4,"big\n5,6,y\n7,8,z\n', 3),
        (SALES.replace("z,7", "Subtotal,5,7\nz,7"), 4),
        (SALES + "Average,3.4,3.6\n", 7),
        (SALES + "All shops,17,18\n", 7),
        (SALES + "Source: the till,,\n", 7),
        (SALES.replace("b\n", "b\n,kg,m\n"), 2),
        (SALES + SALES, 7),
    ],
)
def test_a_row_that_may_be_no_example_is_refused_by_its_line(text, line):
    with pytest.raises(lz.LayerzooError, match=f"[Ll]ine {line}\\b"):
        lz.read(saved(text))
