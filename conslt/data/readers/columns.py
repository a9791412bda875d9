"""Which column has which role."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from conslt.errors import InputError

# These name provenance as often as content, so they count only if no other heading has the role.
_AMBIGUOUS_TEXT_HEADINGS = ("output", "target", "tgt", "tgt_text", "translations", "references", "reference", "ref")
_AMBIGUOUS_HEADINGS = ("source", "src", *_AMBIGUOUS_TEXT_HEADINGS)
ROLE_HEADINGS = {
    "text": ("text", "translation", "sentence", *_AMBIGUOUS_TEXT_HEADINGS),
    "glosses": ("gloss", "glosses", "orth", "source", "src"),
    "name": ("sentence_name", "name", "id", "uid", "clip_name", "clip_id", "clip"),
    "signer": ("signer", "speaker", "signer_id", "participant"),
    "features": ("signal", "features", "signs_file"),
    "start": ("signal_start", "start_ms"),
    "end": ("signal_end", "end_ms"),
    "start_frame": ("signs_offset", "start_frame", "frame_start", "frame_offset"),
    "end_frame": ("end_frame", "frame_end"),
    "frame_count": ("signs_length", "frame_count", "n_frames", "num_frames", "length"),
    "split": ("split",),
}
# Not a role, since only `conslt data extract` reads it; elsewhere its values may name feature files.
_VIDEO_HEADINGS = ("video", "video_path", "video_file")
MAX_TITLE_LINES = 30
_NUMBER_SUFFIX = re.compile(r"_?\d{1,2}$")

# Headings by role. Several are references of the text, or ELAN's gloss tiers. An empty list leaves the role unused.
Columns = Mapping[str, Sequence[str]]


@lru_cache(maxsize=1024)
def normalize_heading(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.replace("\ufeff", "").strip().casefold())


def parse_headings(headings: Iterable[str]) -> list[str]:
    """The headings that a user gave for one role, where `none` leaves it unused."""
    return [heading for heading in headings if heading.strip().lower() != "none"]


def find_video_headings(header: Iterable[str]) -> list[str]:
    return [heading for heading in header if normalize_heading(heading) in _VIDEO_HEADINGS]


def count_roles(cells: Sequence[str], columns: Columns) -> int:
    """How many roles `cells` would assign as a header: 0 unless the text is among them."""
    if sum(bool(cell.strip()) for cell in cells) < 2 or not _match_headings(cells, "text", columns):
        return 0
    return sum(bool(_match_headings(cells, role, columns)) for role in ROLE_HEADINGS)


def assign_roles(origin: str, header: Sequence[str], columns: Columns, kind: str = "column") -> dict[str, list[str]]:
    """The headings of each role that `header` has. `columns` overrides the usual ones."""
    roles = {}
    for role in ROLE_HEADINGS:
        found = _match_headings(header, role, columns)
        present = set(map(normalize_heading, found))
        absent = [heading for heading in columns.get(role, ()) if normalize_heading(heading) not in present]
        if absent or (role == "text" and not found):
            raise create_missing_column_error(origin, header, absent, kind)
        if role in ("text", "glosses"):
            # Numbered headings, such as text_1 and text_2, are references of one role.
            stems = {_NUMBER_SUFFIX.sub("", heading) for heading in present}
            if len(present) < len(found) or (role not in columns and len(stems) > 1):
                raise InputError(
                    f"{origin}: both '{found[0]}' and '{found[1]}' could be the {role} {kind}. "
                    + (f"Name one {format_column_hint({role: found[0]})}" if len(present) > 1 else "Rename one.")
                )
        if len(found) > 1 and role in columns and role != "text" and (role, kind) != ("glosses", "tier"):
            raise InputError(f"{origin}: the role '{role}' takes one {kind}, not {format_headings(found)}.")
        if found:
            roles[role] = found if role in ("text", "glosses") else found[:1]
    if "start_frame" not in roles and "frame_count" not in columns:
        roles.pop("frame_count", None)  # without an offset, it only describes the clip
    return roles


def _match_headings(header: Sequence[str], role: str, columns: Columns) -> list[str]:
    """In order of preference. A heading that the user gave to one role cannot have another."""
    pairs = [(normalize_heading(heading), heading) for heading in header]
    if role in columns:
        return [heading for name in columns[role] for key, heading in pairs if key == normalize_heading(name)]
    claimed = {normalize_heading(name) for names in columns.values() for name in names}
    matches = [
        (name, key, heading)
        for name in ROLE_HEADINGS[role]
        for key, heading in pairs
        if key not in claimed
        and key.startswith(name)
        and name == (_NUMBER_SUFFIX.sub("", key) if role == "text" else key)
    ]
    matches = [match for match in matches if match[0] not in _AMBIGUOUS_HEADINGS] or matches
    unnumbered = {name for name, key, _ in matches if name == key}
    return [heading for name, _, heading in matches if name in unnumbered or not unnumbered]


def create_missing_column_error(origin: str, header: Sequence[str], absent: Sequence[str], kind: str) -> InputError:
    available = f" It has {format_headings(header)}." if any(header) else ""
    if absent:
        return InputError(f"{origin} has no {kind} '{absent[0]}'.{available}")
    subject = "header row with a text column" if kind == "column" else f"text {kind}"
    return InputError(
        f"{origin} has no {subject} (text, translation or sentence).{available} "
        f"Rename yours, or name them {format_column_hint({'text': 'HEADING', 'glosses': 'HEADING'})}"
    )


def format_headings(headings: Iterable[str]) -> str:
    return f"{', '.join(repr(heading) for heading in headings if heading):.400}"


def format_column_hint(columns: Mapping[str, str]) -> str:
    """The flags and the corpus.yaml entry that set `columns`, to end a sentence."""
    flags = " ".join(f"--column {shlex.quote(f'{role}={heading}')}" for role, heading in columns.items())
    entries = ", ".join(
        f"{role}: {heading if heading.isidentifier() else json.dumps(heading, ensure_ascii=False)}"
        for role, heading in columns.items()
    )
    return f"with {flags} for conslt data split, or in the corpus's corpus.yaml with columns: {{{entries}}}"
