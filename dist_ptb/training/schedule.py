"""The learning rate and the validations, as functions of the step."""

from dist_ptb.settings.trainer import Settings

DECAYING_SHARE = 0.7
_VALIDATIONS, _CLOSEST_VALIDATIONS, _FURTHEST_VALIDATIONS = 8, 500, 5000  # In a run, and in steps


def learning_rate(settings: Settings, step: int, steps_per_epoch: int, total_steps: int) -> float:
    if settings.schedule == "stepwise":
        epoch = (step - 1) // steps_per_epoch + 1
        return settings.learning_rate * settings.rate_decay ** max(epoch - settings.full_rate_epochs, 0)
    rising = step / max(settings.warmup_steps, 1)
    falling = (total_steps + 1 - step) / (DECAYING_SHARE * total_steps) if settings.schedule == "linear" else 1
    return settings.learning_rate * min(rising, 1, falling)


def next_validation(settings: Settings, step: int, steps_per_epoch: int, total_steps: int) -> int:
    """The first step after `step` at which to validate. The end of an epoch is always one, and so is the last step."""
    epoch, done = divmod(step, steps_per_epoch)
    if settings.eval_every:
        return min((step // settings.eval_every + 1) * settings.eval_every, (epoch + 1) * steps_per_epoch, total_steps)
    spacing = min(max(total_steps // _VALIDATIONS, _CLOSEST_VALIDATIONS), _FURTHEST_VALIDATIONS)
    parts = max(steps_per_epoch // spacing, 1)
    part = done * parts // steps_per_epoch + 1
    return min(epoch * steps_per_epoch + -(-part * steps_per_epoch // parts), total_steps)
