"""The language model in float64 NumPy, straight from the textbook equations."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cell_step(cell, w, x, state):
    h = state[0]
    given, fed = x @ w["input"] + w["bias"], h @ w["recurrent"]
    if cell == "lstm":
        i, f, g, o = np.split(given + fed, 4, axis=1)
        c = sigmoid(f) * state[1] + sigmoid(i) * np.tanh(g)
        return [sigmoid(o) * np.tanh(c), c]
    if cell == "gru":
        (z, r, n), (fed_z, fed_r, fed_n) = np.split(given, 3, axis=1), np.split(fed, 3, axis=1)
        z = sigmoid(z + fed_z)
        return [(1 - z) * np.tanh(n + sigmoid(r + fed_r) * fed_n) + z * h]
    hidden = np.tanh(given + fed)
    return [np.tanh(hidden @ w["output"]) if cell == "jordan" else hidden]


def normalised(x):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)


def log_probabilities(config, weights, ids, state, unmoved=None):
    """From ids [time, rows] to [time, rows, words], and the last state.

    No gradient flows through the context, so for finite differences it reads the `unmoved` embedding.
    """
    weights = {name: np.asarray(array, np.float64) for name, array in weights.items()}
    state = state[:-1] if config.bigram_rows else state  # The text is taken to start here.
    state, found = [np.asarray(part, np.float64) for part in state], []
    parts = 2 if config.cell == "lstm" else 1
    recurrent = parts * config.num_layers
    context = np.hstack([np.zeros((len(state[0]), 0)), *state[recurrent:]])
    for time, words in enumerate(ids):
        x = weights["embedding"][words]
        if config.bigram_rows and time:
            rows = [
                (int(a) * 2654435761 + int(b) * 40503) % config.bigram_rows
                for a, b in zip(ids[time - 1], words, strict=True)
            ]
            x += 0.25 * weights["bigrams"][rows]
        if config.tied:
            x = normalised(x)
        given = x
        for layer in range(config.num_layers):
            own = {name.split("/")[1]: w for name, w in weights.items() if name.startswith(f"layer{layer}/")}
            place = slice(layer * parts, (layer + 1) * parts)
            state[place] = cell_step(config.cell, own, x, state[place])
            x = state[place][0]
        features = x @ weights["projection"] if config.tied else x
        if "shortcut" in weights:
            features += 0.2 * given @ weights["shortcut"]
        if "context_gate" in weights:
            decay, (*gate, bias) = config.context_decay, weights["context_gate"]
            recent = given if unmoved is None else normalised(np.float64(unmoved["embedding"][words]))
            context = decay * context[:, : config.width] + np.sqrt(1 - decay**2) * recent
            features += 0.1 * (bias + 0.02 * x @ gate)[:, None] * context
            spare = -config.width % config.hidden_size
            state[recurrent:] = np.hsplit(np.pad(context, [(0, 0), (0, spare)]), len(state) - recurrent)
        logits = features @ weights["embedding" if config.tied else "softmax"].T + weights["softmax_bias"]
        found.append(logits - np.log(np.exp(logits).sum(1, keepdims=True)))
    return np.array(found), state


def with_affixes(weights, rows):
    """`rows` is [words, 4], where the table's length stands for none."""
    weights = dict(weights)
    table = np.vstack([weights.pop("affixes"), np.zeros_like(weights["embedding"][:1])])
    return weights | {"embedding": weights["embedding"] + 0.25 * table[rows].sum(1)}


def nats(config, weights, inputs, targets, state, unmoved=None):
    found, state = log_probabilities(config, weights, inputs, state, unmoved)
    return -np.take_along_axis(found, targets[..., None], 2).sum(), state


def gradients(function, weights):
    """By central differences."""
    weights = {name: np.array(array, np.float64) for name, array in weights.items()}
    found = {name: np.zeros_like(array) for name, array in weights.items()}
    for name, array in weights.items():
        for index in np.ndindex(array.shape):
            for sign in 1, -1:
                array[index] += sign * 1e-6
                found[name][index] += sign * function(weights) / 2e-6
                array[index] -= sign * 1e-6
    return found


class DefaultRecipe:
    """Its training step, on the words and places that the trainer drew."""

    REFRESHED_AFTER = (1, 2, 3, 4, 6)

    def __init__(self, settings, weights, state, log_chance, affix_rows):
        self.settings, self.state, self.log_chance, self.affix_rows = settings, state, log_chance, affix_rows
        self.weights = {name: np.array(array, np.float64) for name, array in weights.items()}
        self.averages = {name: np.zeros_like(array) for name, array in self.weights.items()}
        self.units, self.grams, self.whiteners = {}, {}, {}
        self.last_steps = np.zeros(len(log_chance))

    def step(self, number, rate, words, inputs, targets):
        rows = {name: words if name in ("embedding", "softmax_bias") else slice(None) for name in self.weights}
        seen, state = {name: array[rows[name]] for name, array in self.weights.items()}, self.state

        def run(weights):
            corrected = weights | {"softmax_bias": weights["softmax_bias"] - self.log_chance[words]}
            moved, unmoved = (with_affixes(own, self.affix_rows[words]) for own in (corrected, seen))
            total, last = nats(self.settings, moved, inputs.T, targets.T, state, unmoved)
            return total / targets.size, last

        loss, self.state = run(seen)
        found = gradients(lambda weights: run(weights)[0], seen)
        norm = np.sqrt(sum((gradient**2).sum() for gradient in found.values()))
        for name, gradient in found.items():
            gradient = gradient * min(1, self.settings.max_grad_norm / norm)
            if gradient.ndim == 2 and name not in ("embedding", "affixes"):
                direction, decay = self._muon(name, gradient, number), self.settings.weight_decay
            else:
                square = self.averages[name][rows[name]] = 0.995 * self.averages[name][rows[name]] + 0.005 * gradient**2
                direction = np.sqrt(1 - 0.995**number) * gradient / (np.sqrt(square) + 3e-6)
                decay = self.settings.weight_decay / 2 if gradient.ndim == 2 else 0
            kept = 1 - rate * decay
            if name == "embedding" and self.settings.decay_all_rows:
                kept = np.exp(-rate * decay) ** (number - self.last_steps[words, None])
            self.weights[name][rows[name]] = seen[name] * kept - rate * direction
        self.last_steps[words] = number
        return loss, norm

    def _muon(self, name, gradient, number):
        momentum = self.averages[name] = 0.95 * self.averages[name] + gradient
        wide = (lambda matrix: matrix) if gradient.shape[0] <= gradient.shape[1] else np.transpose
        direction = wide(self.whiteners.get(name, np.eye(min(gradient.shape))) @ wide(gradient + 0.95 * momentum))
        self.units[name] = 0.95 * self.units.get(name, 0) + 0.05 * (direction**2).mean(0)
        direction = direction / np.sqrt(self.units[name])
        if number in self.REFRESHED_AFTER:
            gram = self.grams[name] = wide(momentum) @ wide(momentum).T / (momentum**2).sum() + 0.8 * self.grams.get(
                name, 0
            )
            values, vectors = np.linalg.eigh(gram / np.linalg.norm(gram))
            values = values.clip(1e-30)  # Layer-normalised inputs leave one of them zero.
            singular = np.sqrt(values)  # Newton-Schulz acts on each singular value alone.
            for _ in range(4):
                singular = 3.4445 * singular - 4.775 * singular**3 + 2.0315 * singular**5
            self.whiteners[name] = vectors * (singular / np.sqrt(values)) @ vectors.T
        return 2.5 * np.sqrt(min(gradient.shape)) * direction / np.linalg.norm(direction)
