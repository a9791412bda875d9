"""A split's rows, with normalized text and located clips, before validation."""

from dataclasses import dataclass, field

from conslt.data.features.clips import Clip


@dataclass(frozen=True, slots=True)
class Row:
    location: str  # such as "dev.csv, line 7"
    text: str
    glosses: str = ""
    name: str = ""
    signer: str = ""
    clip: Clip | None = None  # None in every row of a split without features
    extra_references: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rows:
    origin: str
    rows: list[Row]
    gloss_kind: str = "unstated"
    no_features_reason: str = "it names no feature files"
    role_descriptions: dict[str, str] = field(default_factory=dict)  # such as "column 'DGS'", by role
    unused_headings: list[str] | None = None  # None if the format has no columns to choose from
    joins_by_name: bool = False
    notes: list[str] = field(default_factory=list)  # what the reader left unread
    problems: list[str] = field(default_factory=list)

    @property
    def default_input(self) -> str:
        return "features" if self.rows and self.rows[0].clip else "glosses"
