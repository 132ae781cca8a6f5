"""Give each column one type, though the files that it comes from have several. Parquet output needs that."""

from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow as pa

from treecomp.errors import InputError

TypesByName = dict[str, "pa.DataType | None"]


def with_common_types(tables: Iterable[pa.Table], scratch: IO[bytes]) -> Iterator[pa.Table]:
    """Yield the tables, cast to common types. They wait in the empty file `scratch` for the last one."""
    types: TypesByName = {}
    count = 0
    for table in tables:
        for field in table.schema:
            widen(types, field.name, field.type, otherwise=pa.string())
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(scratch, table.schema, options=options) as writer:
            writer.write_table(table)
        count += 1

    scratch.seek(0)
    for _ in range(count):
        table = pa.ipc.open_stream(scratch).read_all()
        yield pa.table({name: _cast(name, table[name], common) for name, common in types.items()})


def widen(types: TypesByName, name: str, found: pa.DataType | None, otherwise: pa.DataType | None) -> None:
    """Make a column's type hold values of the type that was found too, as float64 holds those of int32.

    If no type does, or if either is None, it becomes `otherwise`.
    """
    known = types.setdefault(name, found)
    if known is None or found is None:
        types[name] = otherwise
    elif known != found:
        plain_types = [each.value_type if pa.types.is_dictionary(each) else each for each in (known, found)]
        schemas = [pa.schema({name: each}) for each in plain_types]
        try:
            types[name] = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except pa.ArrowException:
            types[name] = otherwise


def _cast(name: str, column: pa.ChunkedArray, common: pa.DataType) -> pa.ChunkedArray:
    try:
        return column.cast(common)  # Refuses to change a value.
    except pa.ArrowException as error:
        raise InputError(
            f"The kept column {name!r} is {column.type} in one file, and needs {common} for others "
            f"({error}). Give it one type in all files, or write CSV."
        ) from error
