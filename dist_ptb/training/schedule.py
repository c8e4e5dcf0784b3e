"""The learning rate, as a function of the step."""

from dist_ptb.settings.trainer import Settings

DECAYING_SHARE = 0.7


def learning_rate(settings: Settings, step: int, steps_per_epoch: int, total_steps: int) -> float:
    if settings.schedule == "stepwise":
        epoch = (step - 1) // steps_per_epoch + 1
        return settings.learning_rate * settings.rate_decay ** max(epoch - settings.full_rate_epochs, 0)
    rising = step / max(settings.warmup_steps, 1)
    falling = (total_steps + 1 - step) / (DECAYING_SHARE * total_steps) if settings.schedule == "linear" else 1
    return settings.learning_rate * min(rising, 1, falling)
