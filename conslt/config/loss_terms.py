"""The auxiliary loss terms as the search sees them: each is disabled by setting its weight to zero."""

from dataclasses import dataclass

from conslt.config.schema import Config


@dataclass(frozen=True)
class LossTermSpec:
    weight_setting: str
    label: str  # in the name of the control, "trial 3 without LABEL", which is also its directory's name
    table_name: str  # in the report
    is_always_controlled: bool = False  # otherwise only where the search varies its weight

    def is_enabled(self, config: Config) -> bool:
        return bool(config.get_settings()[self.weight_setting])


CONTRASTIVE_TERM = LossTermSpec("contrastive.weight", "the loss", "loss", is_always_controlled=True)


def list_loss_terms(config: Config) -> list[LossTermSpec]:
    return [
        CONTRASTIVE_TERM,
        LossTermSpec("train.rdrop_weight", "R-Drop", "loss_rdrop"),
        LossTermSpec("train.ctc_weight", "CTC", "loss_ctc"),
        *(
            LossTermSpec(f"losses.{name}.weight", f"loss {name}", f"loss-{name}", is_always_controlled=True)
            for name in config.losses
        ),
    ]
