"""The translator's network in PyTorch: `pytorch_translator WEIGHTS DATA PRECISION ...`.

For each precision, it prints target words a second in training, and sentences in decoding.
"""

import json
import os
import sys
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional

END = 1
torch.set_num_threads(len(os.sched_getaffinity(0)))
torch.set_flush_denormal(True)


class Translator(nn.Module):
    def __init__(self, path: str, dropout: float) -> None:
        super().__init__()
        arrays = {name: torch.tensor(array) for name, array in np.load(path).items()}
        self.plain = nn.ParameterDict({name: array for name, array in arrays.items() if "/" not in name})
        self.lstms, self.drop = nn.ModuleDict(), nn.Dropout(dropout)
        for name in "forward", "backward", "lower", "upper":
            given, fed, bias = (arrays[f"{name}0/{part}"] for part in ("input", "recurrent", "bias"))
            self.lstms[f"{name}_"] = nn.LSTM(len(given), len(fed))
            for weight, value in zip(
                self.lstms[f"{name}_"].parameters(), (given.T, fed.T, bias, 0 * bias), strict=True
            ):
                weight.data.copy_(value)

    def embed(self, ids: torch.Tensor) -> torch.Tensor:
        vectors = functional.embedding(ids.clamp(0), self.plain["embedding"])
        return self.drop(functional.layer_norm(vectors, vectors.shape[-1:]))

    def encode(self, source: torch.Tensor) -> tuple:
        """From [time, rows]. Padded tensors are quicker than packed ones on a CPU."""
        lengths, rows = (source >= 0).sum(0), torch.arange(source.shape[1])
        reverse = (lengths - 1 - torch.arange(len(source))[:, None]) % len(source), rows
        inputs = self.embed(source)
        forward = self.drop(self.lstms["forward_"](inputs)[0])
        backward = self.drop(self.lstms["backward_"](inputs[reverse])[0])[reverse]
        summary = torch.tanh(torch.cat([forward[lengths - 1, rows], backward[0]], 1) @ self.plain["summary"])
        memory = (torch.cat([forward, backward, inputs], 2) @ self.plain["memory"]).transpose(0, 1).contiguous()
        return memory, (source >= 0).T[:, None], [summary[None]] * 4

    def decode(self, previous: torch.Tensor, memory: torch.Tensor, real: torch.Tensor, state: list) -> tuple:
        inputs, contexts, last = self.embed(previous), [], []
        for name, own in ("lower", state[:2]), ("upper", state[2:]):
            outputs, own = self.lstms[f"{name}_"](inputs, tuple(own))
            outputs = self.drop(outputs)
            queries = (outputs @ self.plain[f"{name}_query"]).transpose(0, 1)
            context = functional.scaled_dot_product_attention(
                queries.reshape(len(memory), -1, memory.shape[2]), memory, memory, real
            )
            contexts.append(self.drop(context.reshape(queries.shape).transpose(0, 1)))
            inputs, last = torch.cat([outputs, contexts[-1]], 2), [*last, *own]
        return torch.cat([outputs, *contexts], 2) @ self.plain["projection"], last

    def logits(self, features: torch.Tensor) -> torch.Tensor:
        return functional.linear(features, self.plain["embedding"], self.plain["softmax_bias"])

    def search(self, source: torch.Tensor, beam: int = 5) -> list:
        """Beam search, in which a sentence leaves the batch once `beam` of its hypotheses have ended."""
        memory, real, state = self.encode(source)
        rows, limits, found = len(memory), 2 * real.sum(2)[:, 0] + 10, []
        state = [part.repeat_interleave(beam, 1) for part in state]
        history, ended = torch.full((rows * beam, 1), END), torch.zeros(rows)
        scores = torch.tensor([0.0] + [-1e9] * (beam - 1)).repeat(rows, 1)
        while rows:
            features, state = self.decode(history[None, :, -1], memory, real, state)
            log_probs, ids = self.logits(features[0]).log_softmax(1).topk(beam + 1)
            totals, order = (scores.view(-1, 1) + log_probs).view(rows, -1).topk(2 * beam)
            ids, parents = ids.view(rows, -1).gather(1, order), order // (beam + 1) + beam * torch.arange(rows)[:, None]
            ends = (ids == END) | (history.shape[1] >= limits[:, None])
            found.append((history[parents[:, :beam][ends[:, :beam]]], totals[:, :beam][ends[:, :beam]]))
            ended += ends[:, :beam].sum(1)
            kept, best = ended < beam, ends.int().argsort(dim=1, stable=True)[:, :beam]
            scores, ids, parents = (part.gather(1, best)[kept] for part in (totals, ids, parents))
            history, state = (
                torch.cat([history[parents.flatten()], ids.view(-1, 1)], 1),
                [p[:, parents.flatten()] for p in state],
            )
            memory, real, limits, ended, rows = memory[kept], real[kept], limits[kept], ended[kept], int(kept.sum())
        return found


def speeds(model: Translator, data: dict, is_narrow: bool) -> tuple[float, float]:
    with torch.autocast("cpu", torch.bfloat16, enabled=is_narrow), torch.inference_mode():
        for _ in range(2):  # The first pass warms up.
            started = time.perf_counter()
            for source in data["sources"]:
                model.eval().search(torch.tensor(source).T)
            decoding = sum(map(len, data["sources"])) / (time.perf_counter() - started)
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-4, fused=True)  # Cheaper than the product's Muon
    for _ in range(2):
        started, words = time.perf_counter(), 0
        for source, target in ((torch.tensor(side).T for side in batch) for batch in data["batches"]):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=is_narrow):
                features, _ = model.decode(functional.pad(target[:-1], (0, 0, 1, 0), value=END), *model.encode(source))
                loss = functional.cross_entropy(
                    model.logits(features[target >= 0]), target[target >= 0], label_smoothing=0.1
                )
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            words += int((target >= 0).sum())
    return words / (time.perf_counter() - started), decoding


if __name__ == "__main__":
    with open(sys.argv[2]) as file:
        given = json.load(file)
    found = [speeds(Translator(sys.argv[1], given["dropout"]), given, name == "bfloat16") for name in sys.argv[3:]]
    print(json.dumps(found))
