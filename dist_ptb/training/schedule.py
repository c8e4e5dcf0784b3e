"""The learning rate, as a function of the step."""

from dist_ptb.config import Config

DECAYING_SHARE = 0.7


def learning_rate(config: Config, step: int, steps_per_epoch: int, total_steps: int) -> float:
    if config.follows_tutorial:
        epoch = (step - 1) // steps_per_epoch + 1
        return config.learning_rate * config.rate_decay ** max(epoch - config.full_rate_epochs, 0)
    rising = step / max(config.warmup_steps, 1)
    falling = (total_steps + 1 - step) / (DECAYING_SHARE * total_steps)
    return config.learning_rate * min(rising, 1, falling)
