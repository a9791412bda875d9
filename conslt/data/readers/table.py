"""Cells under headings: what every format is read into."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from conslt.data.features.clips import InlineClip
from conslt.data.readers.columns import Columns, assign_roles


@dataclass(frozen=True, slots=True)
class TableRecord:
    location: str  # such as "dev.csv, line 7"
    cells: dict[str, str]  # by heading; an absent cell is empty
    clip: InlineClip | None = None


@dataclass(frozen=True)
class Table:
    origin: str
    header: list[str]
    roles: dict[str, list[str]]  # headings by role
    records: list[TableRecord]
    column_kind: str = "column"  # what the format calls a column: or "key", "tier" or "file"
    gloss_kind: str = "unstated"
    has_empty_frames: bool = False  # whether the format stores frames, but the file has none
    notes: list[str] = field(default_factory=list)  # what the reader left unread
    problems: list[str] = field(default_factory=list)

    def get_cells(self, role: str) -> list[str]:
        """Each record's cell in the first column of `role`, or empty strings if no column has the role."""
        if role not in self.roles:
            return [""] * len(self.records)
        heading = self.roles[role][0]
        return [record.cells.get(heading, "") for record in self.records]

    @property
    def unused_headings(self) -> list[str]:
        used = {heading for headings in self.roles.values() for heading in headings}
        return [heading for heading in self.header if heading not in used]


def build_table(origin: str, header: list[str], rows: Iterable[tuple[str, list[str]]], columns: Columns) -> Table:
    """From each row's location and cells. Blank rows and repeated headers are no records."""
    stripped = [heading.replace("\ufeff", "").strip() for heading in header]
    is_elan_export = any(heading.lower().startswith("begin time") for heading in stripped)
    kind = "tier" if is_elan_export else "column"
    roles = assign_roles(origin, stripped, columns, kind)
    headings: list[str] = []
    for index, heading in enumerate(stripped, start=1):
        headings.append(heading if heading and heading not in headings else f"{heading} (column {index})".strip())
    records = [
        TableRecord(location, dict(zip(headings, cells, strict=False)))
        for location, cells in rows
        if "".join(cells).strip() and [cell.replace("\ufeff", "").strip() for cell in cells[: len(header)]] != stripped
    ]
    is_phoenix14t = [heading.lower() for heading in roles.get("glosses", [])] == ["orth"]
    return Table(origin, headings, roles, records, kind, "gold" if is_phoenix14t else "unstated")


def concatenate_tables(origin: str, tables: Sequence[Table]) -> Table:
    """The records of `tables` in order. Each role takes the headings of the first table that has it."""
    if len(tables) == 1:
        return tables[0]
    roles: dict[str, list[str]] = {}
    header: dict[str, None] = {}
    records = []
    for table in tables:
        renamed: dict[str, str] = {}
        for role, headings in table.roles.items():
            merged = roles.setdefault(role, [])
            merged += headings[len(merged) :]
            renamed |= dict(zip(headings, merged, strict=False))
        # An unused column must not take the role that its heading has in another table.
        taken = {heading for headings in roles.values() for heading in headings}
        renamed |= {heading: heading for heading in table.unused_headings if heading not in taken}
        header |= dict.fromkeys(renamed.values())
        records += [
            TableRecord(record.location, {new: record.cells.get(old, "") for old, new in renamed.items()}, record.clip)
            for record in table.records
        ]
    gloss_kinds = {table.gloss_kind for table in tables}
    return Table(
        origin,
        list(header),
        roles,
        records,
        tables[0].column_kind,
        gloss_kinds.pop() if len(gloss_kinds) == 1 else "unstated",
        notes=[note for table in tables for note in table.notes],
        problems=[problem for table in tables for problem in table.problems],
    )
