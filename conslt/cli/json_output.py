"""JSON for standard output. `conslt translate` imports this module, so it imports no library."""

import json

_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x202D, 0x202E)}  # controls that JSON allows


def format_json(content: object, indent: int | None = None) -> str:
    return json.dumps(content, indent=indent, ensure_ascii=False).translate(_ESCAPES)
