"""The synthetic demo corpus: weather reports from a seeded grammar, with glosses as a recogniser might give them."""

import random
import zlib
from functools import cache, partial
from itertools import accumulate, product

import numpy as np

from conslt.data.features.clips import InlineClip
from conslt.data.readers.rows import Row, Rows

DEMO_CORPORA = ("demo", "demo-sign")
_SIZES = {"train": 2000, "dev": 200, "test": 200}
_FRAME_WIDTH = 32

# Each gloss with its wordings. Which wording a report uses cannot be told from the gloss, so BLEU has a ceiling.
_TIMES = {
    "TODAY": ["today", "during the day"],
    "TONIGHT": ["tonight", "during the night"],
    "TOMORROW": ["tomorrow"],
    "MORNING": ["in the morning", "early on"],
    "EVENING": ["in the evening", "later on"],
    "WEEKEND": ["at the weekend"],
    **{day.upper(): [f"on {day}"] for day in ("monday", "tuesday", "wednesday", "thursday", "friday")},
}
_REGIONS = {
    **{side.upper(): [f"in the {side}"] for side in ("north", "south", "east", "west")},
    "COAST": ["along the coast", "by the sea"],
    "MOUNTAIN": ["in the mountains", "on high ground"],
}
_WEATHER = {
    "RAIN": ["rain", "showers"],
    "SNOW": ["snow", "snowfall"],
    "WIND": ["wind", "gusts"],
    "FOG": ["fog", "mist"],
    "SUN": ["sunshine"],
    "CLOUD": ["cloud"],
    "FROST": ["frost"],
    "STORM": ["thunderstorms", "storms"],
}
_STRENGTHS = {"": [""], "STRONG": ["heavy", "a lot of"], "LITTLE": ["light", "a little"]}
_FORECASTS = {"": ["there will be", "we expect"], "MAYBE": ["there may be"], "AGAIN": ["there is more"]}
_TOWNS = [
    "".join(parts)
    for parts in product(
        ("al", "bren", "cor", "dun", "el", "fal", "gor", "hal", "il", "kel", "lor", "mar", "nor", "os", "pen", "ros"),
        ("a", "e", "i", "o", "u", "en", "in", "er", "el", "an", "or", "ow"),
        ("by", "ford", "ham", "wick", "ton", "mouth", "field", "dale", "stead", "bury", "port", "moor"),
    )
]
_TOWN_WEIGHTS = list(accumulate(rank**-0.7 for rank in range(1, len(_TOWNS) + 1)))


def generate_demo_rows(corpus: str, split: str) -> Rows:
    """`demo` has noisy glosses. `demo-sign` has the true ones, and frames made from them."""
    rng = random.Random(split)
    rows = []
    for index in range(_SIZES[split]):
        glosses, text = _sample_report(rng)
        recognized = _add_recognition_errors(glosses, rng)
        name = f"{split}-{index}"
        clip = InlineClip(None, name, partial(generate_frames, glosses, name)) if corpus == "demo-sign" else None
        rows.append(Row(f"{corpus} {name}", text, " ".join(glosses if clip else recognized), name, clip=clip))
    return Rows(f"{corpus} {split}", rows, no_features_reason="demo-sign is the demo with features")


def generate_frames(
    glosses: list[str], name: str, width: int = _FRAME_WIDTH, frames_per_gloss: tuple[int, int] = (4, 7)
) -> np.ndarray:
    """Each gloss's own vector, held for a few frames, under noise."""
    noise = np.random.default_rng(zlib.crc32(name.encode()))
    signs = np.stack([_generate_sign_vector(gloss, width) for gloss in glosses])
    frames = signs.repeat(noise.integers(*frames_per_gloss, size=len(glosses)), axis=0)
    return frames + 0.7 * noise.standard_normal(frames.shape, dtype=np.float32)


@cache
def _generate_sign_vector(gloss: str, width: int) -> np.ndarray:
    return np.random.default_rng(zlib.crc32(gloss.encode())).standard_normal(width, dtype=np.float32)


def _sample_phrase(phrases: dict[str, list[str]], rng: random.Random) -> tuple[str, str]:
    gloss = rng.choice(list(phrases))
    return gloss, phrases[gloss][0 if rng.random() < 0.75 else -1]


def _sample_location(rng: random.Random) -> tuple[str, str]:
    if rng.random() < 0.3:
        return _sample_phrase(_REGIONS, rng)
    towns = rng.choices(_TOWNS, cum_weights=_TOWN_WEIGHTS, k=rng.choice((1, 1, 2)))
    return " ".join(towns).upper(), f"near {' and '.join(towns)}"


def _sample_report(rng: random.Random) -> tuple[list[str], str]:
    """Signs go time, location, topic, comment, with no function words; the text orders them otherwise."""
    (time_gloss, time), (location_gloss, location) = _sample_phrase(_TIMES, rng), _sample_location(rng)
    if rng.random() < 0.25:
        degrees, (trend_gloss, trend) = rng.randrange(1, 30), rng.choice([("UP", "rise"), ("DOWN", "fall")])
        glosses, text = (
            f"DEGREE {degrees} {trend_gloss}",
            f"temperatures {trend} to {degrees} degrees {location} {time}",
        )
    else:
        (weather_gloss, weather), (strength_gloss, strength) = (
            _sample_phrase(_WEATHER, rng),
            _sample_phrase(_STRENGTHS, rng),
        )
        forecast_gloss, forecast = _sample_phrase(_FORECASTS, rng)
        glosses, text = (
            f"{weather_gloss} {strength_gloss} {forecast_gloss}",
            f"{forecast} {strength} {weather} {location}",
        )
        text = f"{time} {text}" if rng.random() < 0.8 else f"{text} {time}"
    return f"{time_gloss} {location_gloss} {glosses}".split(), " ".join([*text.split(), "."])


def _add_recognition_errors(glosses: list[str], rng: random.Random) -> list[str]:
    """About one gloss in ten is dropped, replaced or followed by an inserted one."""
    common = [*_TIMES, *_REGIONS, *_WEATHER]
    recognized = []
    for gloss in glosses:
        inserted = rng.choice(common)
        recognized += rng.choices([[gloss], [], [inserted], [gloss, inserted]], [90, 4, 4, 2])[0]
    return recognized or glosses
