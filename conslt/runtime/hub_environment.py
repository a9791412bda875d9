"""The environment variables under which the Hugging Face libraries are imported, which is when they read them."""

import os

# Without the second, transformers asks a web service to convert a .bin checkpoint.
_NO_EXTRA_REQUESTS = {"HF_HUB_DISABLE_TELEMETRY": "1", "DISABLE_SAFETENSORS_CONVERSION": "1"}
_TIMEOUT_VARIABLE = "HF_HUB_ETAG_TIMEOUT"
_MAX_TIMEOUT_SECONDS = 10**6  # above 2**31 ms, which some mirrors prescribe, each new connection raises OverflowError


def build_hub_environment() -> dict[str, str]:
    timeout = os.environ.get(_TIMEOUT_VARIABLE, "")
    is_too_long = timeout.isdecimal() and int(timeout) > _MAX_TIMEOUT_SECONDS
    return _NO_EXTRA_REQUESTS | ({_TIMEOUT_VARIABLE: str(_MAX_TIMEOUT_SECONDS)} if is_too_long else {})
