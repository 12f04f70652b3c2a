"""Tables in files: read as people save them, and written so that they read back the same."""

from beltwise.stream.tables.many import Tables, open_tables
from beltwise.stream.tables.opening import open_table
from beltwise.stream.tables.table import Chunk, Table
from beltwise.stream.tables.writing import Writer, open_writer

__all__ = ["Chunk", "Table", "Tables", "Writer", "open_table", "open_tables", "open_writer"]
