"""File formats of a split. Each reader returns a `Table`, which `table_rows` turns into rows."""
