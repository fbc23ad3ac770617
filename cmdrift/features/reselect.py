"""Brings a stream's schema into line with a new choice of features."""

from cmdrift.config.features import FeatureConfig, matches
from cmdrift.features.encoder import Encoder, decoded
from cmdrift.features.infer import NOT_CHOSEN, Field, infer_field, is_dropped, is_insisted_on
from cmdrift.numeric.arrays import Floats


def reselect(encoder: Encoder, earlier: FeatureConfig, stored: Floats) -> list[Field]:
    """The fields that still fit the settings.

    Any other is forgotten. No values of it were stored, or none of the right kind, so it is taken
    up again as a new field is.
    """
    fields = []
    for field in encoder.fields.values():
        if is_dropped(field.name, encoder.config):
            fields.append(Field(field.name, "left_out", NOT_CHOSEN))
        elif _still_fits(field, encoder, earlier, stored):
            fields.append(field)
    return fields


def _still_fits(field: Field, encoder: Encoder, earlier: FeatureConfig, stored: Floats) -> bool:
    name, config = field.name, encoder.config
    if field.kind == "unseen":
        return True
    if matches(name, config.categorical):
        return field.kind == "category"
    if field.kind == "left_out":
        return field.is_left_out_by_guess and not is_insisted_on(name, config)
    was_forced = matches(name, earlier.categorical) or (
        is_insisted_on(name, earlier) and not is_insisted_on(name, config)
    )
    if not was_forced or field.kind == "boolean":
        return True
    values = [value for value in decoded(field, stored) if value is not None]
    return bool(values) and infer_field(name, values, config).kind == field.kind
