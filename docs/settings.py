"""Prints docs/settings.md from the config schema and the presets."""

from typing import get_args

from conslt.config.presets import list_presets, load_preset
from conslt.config.schema import Config, Section

INTRODUCTION = """# Settings

Override one with `--set KEY=VALUE`, or several with a file given as `--preset`:

```yaml
preset: cascade       # the base preset; compact if omitted
model: {dropout: 0.2}
train.max_epochs: 50
```

| preset | purpose |
|---|---|
| `compact` | the default for glosses: the paper's τ and K, and α = 0, which [won its search](results.md#the-search) |
| `compact-loss` | `compact` with the paper's α = 0.5 |
| `compact-wide` | `compact` at twice the width, which trains more slowly |
| `compact-student` | `compact` [distilled](distillation.md) from `--teacher`, with a reverse model |
| `compact-adam` | trained with Adam, and decoded by beam search without a lexicon or minimum Bayes risk |
| `compact-sign` | the default for features, with [pose preprocessing and augmentation](poses.md) |
| `compact-sign-adam` | `compact-adam` for features, without either |
| `pretrained`, `pretrained-lora` | the defaults with [`model.pretrained`](pretrained.md) |
| `cascade`, `sign2text` | the paper's configurations, from glosses and from features |
| `demo`, `demo-sign` | sized for the synthetic corpora of those names |

An override changes no other setting. A setting of the loss that can have no effect, such as K with α = 0, is refused.
Where most training sentences have fewer than four tokens, `train.metric` defaults to `chrf`.

Plug-ins have the settings `losses.*`, `encoder.*` and `metrics.*`, which [extending.md](extending.md) describes.

A dash means unset; `--set KEY=null` unsets.
"""


def format_value(value: object) -> str:
    return "–" if value in (None, ()) else str(value).lower()


def main() -> None:
    presets = {name: load_preset(name).get_settings() for name in list_presets()}
    setting_rows, preset_rows = [], []
    for section_name, section in Config():
        if not isinstance(section, Section):
            continue
        for key, field in type(section).model_fields.items():
            name = f"{section_name}.{key}"
            values = [format_value(settings[name]) for settings in presets.values()]
            choices = [f"`{choice}`" for choice in get_args(field.annotation) if isinstance(choice, str)]
            description = field.description + (f" One of {', '.join(choices)}." if choices else "")
            varies_by_preset = len(set(values)) > 1
            setting_rows.append(f"| `{name}` | {'by preset' if varies_by_preset else values[0]} | {description} |")
            if varies_by_preset:
                preset_rows.append(f"| `{name}` | {' | '.join(values)} |")
    print(INTRODUCTION, "| setting | default | meaning |", "|---|---|---|", *setting_rows, sep="\n")
    print("\n## Presets\n", f"| | {' | '.join(presets)} |", "|---" * (len(presets) + 1) + "|", *preset_rows, sep="\n")


if __name__ == "__main__":
    main()
