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


def log_probabilities(config, weights, ids, state):
    """From ids [time, rows] to [time, rows, words], and the last state."""
    weights = {name: np.asarray(array, np.float64) for name, array in weights.items()}
    parts = len(state) // config.num_layers
    state, found = [np.asarray(part, np.float64) for part in state], []
    for words in ids:
        x = weights["embedding"][words]
        if config.tied:
            x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        for layer in range(config.num_layers):
            own = {name.split("/")[1]: w for name, w in weights.items() if name.startswith(f"layer{layer}/")}
            place = slice(layer * parts, (layer + 1) * parts)
            state[place] = cell_step(config.cell, own, x, state[place])
            x = state[place][0]
        logits = x @ weights["projection"] @ weights["embedding"].T if config.tied else x @ weights["softmax"].T
        logits = logits + weights["softmax_bias"]
        found.append(logits - np.log(np.exp(logits).sum(1, keepdims=True)))
    return np.array(found), state


def nats(config, weights, inputs, targets, state):
    found, state = log_probabilities(config, weights, inputs, state)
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
