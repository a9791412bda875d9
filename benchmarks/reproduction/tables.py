"""Generates the tables of docs/results.md from the records.

python benchmarks/reproduction/tables.py                 # rewrite each table of that page, after its marker
python benchmarks/reproduction/tables.py NAME... [--records DIRECTORY]   # print these tables
"""

import argparse
import re
from pathlib import Path

import other_tables
import phoenix_tables
from records import RECORDS_DIRECTORY, Records, read_records

from conslt.storage.atomic_writes import write_text

PAGE_PATH = Path(__file__).parents[2] / "docs" / "results.md"
TABLES = phoenix_tables.TABLES | other_tables.TABLES
_MARKED_TABLE = re.compile(r"(<!-- table: (?P<name>[\w-]+) -->\n)(\|.*\n)*")


def format_table(name: str, records: Records) -> str:
    rows = list(TABLES[name](records))
    if not rows:
        return ""
    header, *lines = ("| " + " | ".join(cells) + " |" for cells in (rows[0], *(row.values() for row in rows)))
    return "\n".join([header, "|---" * len(rows[0]) + "|", *lines, ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=TABLES, metavar="NAME", help=", ".join(TABLES))
    parser.add_argument("--records", type=Path, default=RECORDS_DIRECTORY)
    parser.add_argument("--page", type=Path, default=PAGE_PATH)
    arguments = parser.parse_args()
    records = read_records(arguments.records)
    for name in arguments.names:
        print(format_table(name, records))
    if not arguments.names:
        page = arguments.page.read_text()
        write_text(
            arguments.page, _MARKED_TABLE.sub(lambda match: match[1] + format_table(match["name"], records), page)
        )


if __name__ == "__main__":
    main()
