"""Give each column one type, though the files that it comes from have several. Parquet output needs that."""

from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow as pa

from treecomp.errors import InputError


def with_common_types(tables: Iterable[pa.Table], scratch: IO[bytes]) -> Iterator[pa.Table]:
    """Yield the tables, cast to common types. They wait in the empty file `scratch` for the last one."""
    types: dict[str, pa.DataType] = {}
    count = 0
    for table in tables:
        for field in table.schema:
            known = types.setdefault(field.name, field.type)
            if known != field.type:
                types[field.name] = wider_type(known, field.type, otherwise=pa.string())
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(scratch, table.schema, options=options) as writer:
            writer.write_table(table)
        count += 1

    scratch.seek(0)
    for _ in range(count):
        table = pa.ipc.open_stream(scratch).read_all()
        yield pa.table({name: _cast(name, table[name], common) for name, common in types.items()})


def wider_type(first: pa.DataType, second: pa.DataType, otherwise: pa.DataType | None) -> pa.DataType | None:
    """Return the type that holds the values of both, such as float64 for int32 and float64."""
    plain_types = [each.value_type if pa.types.is_dictionary(each) else each for each in (first, second)]
    schemas = [pa.schema({"column": each}) for each in plain_types]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return otherwise


def _cast(name: str, column: pa.ChunkedArray, common: pa.DataType) -> pa.ChunkedArray:
    try:
        return column.cast(common)  # Refuses to change a value.
    except pa.ArrowException as error:
        raise InputError(
            f"The kept column {name!r} is {column.type} in one file, and needs {common} for others "
            f"({error}). Give it one type in all files, or write CSV."
        ) from error
