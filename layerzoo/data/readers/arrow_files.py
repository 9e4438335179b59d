"""Parquet and Feather files."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from layerzoo.data.columns import Wanted
from layerzoo.data.readers.frames import of_arrow
from layerzoo.data.table import Table, held

_BATCH_CELLS = 2**23


def read_parquet(path: Path, wanted: Wanted) -> Table:
    with pa.parquet.ParquetFile(path) as file:
        schema = file.schema_arrow
        parts = held(file.iter_batches(_BATCH_CELLS // max(1, len(schema)) + 1))
    table = pa.concat_tables(parts or [schema.empty_table()])
    return of_arrow(table.replace_schema_metadata(schema.metadata), path.name, wanted)


def read_feather(path: Path, wanted: Wanted) -> Table:
    with pa.OSFile(str(path)) as source, pa.ipc.open_file(source) as file:
        parts = held(map(file.get_batch, range(file.num_record_batches)))
        table = pa.concat_tables(parts or [file.schema.empty_table()])
    return of_arrow(table, path.name, wanted)
