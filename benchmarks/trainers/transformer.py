"""Transformers, in PyTorch: `transformer IDS.npz CASE`. Prints the validation loss in nats, as JSON.

A case with `seconds` trains a modern network for that long: rotary positions, RMS norms, a squared ReLU, and Muon
for the matrices. Compiling is not counted. A case with `steps` is nanoGPT's recipe for tiny Shakespeare on a CPU.
With `sampled_words` it trains on dist_ptb's own sampled softmax, which spares it most of its arithmetic.
"""

import json
import math
import os
import sys
import time
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dist_ptb.tasks.language.word_sets import WordSets

torch.set_num_threads(len(os.sched_getaffinity(0)))
torch.set_flush_denormal(True)
torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self, case: dict[str, Any]) -> None:
        super().__init__()
        width, self.heads, self.is_modern = case["width"], case["heads"], "seconds" in case
        norm = (lambda: nn.RMSNorm(width)) if self.is_modern else (lambda: nn.LayerNorm(width, bias=False))
        self.before_attention, self.before_expansion = norm(), norm()
        self.qkv, self.mix = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.expand, self.contract = nn.Linear(width, 4 * width, bias=False), nn.Linear(4 * width, width, bias=False)
        for layer in self.mix, self.contract:
            nn.init.normal_(layer.weight, std=0 if self.is_modern else 0.02 / math.sqrt(2 * case["layers"]))
        for layer in () if self.is_modern else (self.qkv, self.expand):
            nn.init.normal_(layer.weight, std=0.02)
        half = width // self.heads // 2
        angles = torch.arange(case["context"])[:, None] * 1000 ** -(torch.arange(half) / half)
        self.cos, self.sin = angles.cos(), angles.sin()

    def rotated(self, x: torch.Tensor) -> torch.Tensor:
        first, second = functional.rms_norm(x, x.shape[-1:]).chunk(2, -1)
        return torch.cat([first * self.cos - second * self.sin, first * self.sin + second * self.cos], -1).to(x.dtype)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.qkv(self.before_attention(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if self.is_modern:
            query, key = self.rotated(query), self.rotated(key)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        hidden = self.expand(self.before_expansion(x))
        return x + self.contract(hidden.relu().square() if self.is_modern else functional.gelu(hidden))


class Transformer(nn.Module):
    def __init__(self, case: dict[str, Any], counts: torch.Tensor) -> None:
        super().__init__()
        width, self.is_modern = case["width"], "seconds" in case
        self.embedding = nn.Parameter(0.02 * torch.randn(len(counts), width))
        self.blocks = nn.Sequential(*(Block(case) for _ in range(case["layers"])))
        self.norm = nn.RMSNorm(width) if self.is_modern else nn.LayerNorm(width, bias=False)
        self.positions = None if self.is_modern else nn.Parameter(0.02 * torch.randn(case["context"], width))
        self.bias = nn.Parameter(((counts + 1) / counts.sum()).log()) if self.is_modern else None

    def forward(self, ids: torch.Tensor, words: Any = None, log_chances: Any = None) -> torch.Tensor:
        """From [rows, context + 1] to the nats of each id but the first. With `words`, ids are places among those."""
        table, bias = self.embedding, self.bias
        if words is not None:
            table, bias = functional.embedding(words, table), bias[words] - log_chances
        x = functional.embedding(ids[:, :-1], table)
        x = functional.rms_norm(x, x.shape[-1:]) if self.is_modern else x + self.positions
        logits = functional.linear(self.norm(self.blocks(x)), table, bias)
        return functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="none").view(len(ids), -1)


class Muon(torch.optim.Optimizer):
    """PyTorch's own always works in bfloat16, which is very slow on a processor that lacks it."""

    def __init__(self, matrices: list[nn.Parameter], rate: float, dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": rate})
        self.dtype, self.momenta = dtype, [torch.zeros_like(matrix) for matrix in matrices]

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for matrix, momentum in zip(group["params"], self.momenta, strict=True):
            ahead = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.05), 0.95)
            tallness = matrix.shape[0] / matrix.shape[1]
            wide = ((ahead.T if tallness > 1 else ahead) / (ahead.norm() + 1e-7)).to(self.dtype)
            for _ in range(5):
                gram = wide @ wide.T
                wide = 3.4445 * wide + (2.0315 * gram @ gram - 4.775 * gram) @ wide
            size = group["lr"] * max(tallness, 1) ** 0.5
            matrix.mul_(1 - 0.01 * group["lr"]).sub_(wide.T if tallness > 1 else wide, alpha=size)


def optimizers_for(model: Transformer, case: dict[str, Any]) -> list[torch.optim.Optimizer]:
    matrices = [weight for weight in model.blocks.parameters() if weight.dim() == 2] if case.get("muon_rate") else []
    rest = [weight for weight in model.parameters() if not any(weight is matrix for matrix in matrices)]
    decay = 0.01 if model.is_modern else 0.1
    groups = [{"params": [w for w in rest if w.dim() == rank], "weight_decay": decay * (rank - 1)} for rank in (1, 2)]
    adam = torch.optim.AdamW(groups, case["rate"], (0.9, 0.99), fused=True)
    return [adam, Muon(matrices, case["muon_rate"], getattr(torch, case["precision"]))] if matrices else [adam]


def validation_loss(model: nn.Module, ids: torch.Tensor, context: int, overlaps: bool) -> float:
    """With `overlaps`, each id has at least half a window before it. nanoGPT's own windows start with none."""
    stride = context // 2 if overlaps else context
    with torch.no_grad():
        nats = [model(rows)[:, -stride:] for rows in ids.unfold(0, context + 1, stride).split(32)]
    return float(torch.cat(nats).mean())


class Batches:
    """Windows in random order, by step."""

    def __init__(self, ids: torch.Tensor, case: dict[str, Any], stride: int) -> None:
        self._windows, self._rows = ids.unfold(0, case["context"] + 1, stride), case["batch"]
        self._order = torch.randperm(len(self._windows))
        self.words = self._rows * (case["context"] + 1)

    def __getitem__(self, step: int) -> np.ndarray:
        return self._windows[self._order[(step * self._rows + torch.arange(self._rows)) % len(self._order)]].numpy()


def main(path: str, case: dict[str, Any]) -> dict[str, float]:
    train, valid = (torch.tensor(np.load(path)[split]).long() for split in ("train", "valid"))
    counts = torch.bincount(train, minlength=case["vocabulary"])
    model = Transformer(case, counts)
    optimizers, network = optimizers_for(model, case), torch.compile(model) if case.get("compiled") else model
    peaks = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    batches = Batches(train, case, stride=case["context"] if model.is_modern else 1)
    sets = WordSets(batches, 5000, counts.numpy(), case["sampled_words"]) if case.get("sampled_words") else None
    step, done, started = 0, 0.0, time.perf_counter()
    while done < 1:
        if model.is_modern:
            share = min((step + 1) / 20, 1, (1 - done) / 0.7)
        else:
            share = (
                (step + 1) / 100
                if step < 100
                else 0.55 + 0.45 * math.cos(math.pi * (step - 100) / (case["steps"] - 100))
            )
        for group, peak in peaks:
            group["lr"] = peak * share
        inputs = [torch.tensor(batches[step])]
        if sets:
            words, places = sets.choose(batches[step], np.random.default_rng(step))
            inputs = [torch.tensor(places).long(), torch.tensor(words).long(), torch.tensor(sets.log_chance[words])]
        with torch.autocast("cpu", torch.bfloat16, enabled=case["precision"] == "bfloat16"):
            loss = network(*inputs).mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        step += 1
        started = time.perf_counter() if step == 1 else started
        done = (time.perf_counter() - started) / case["seconds"] if model.is_modern else step / case["steps"]
    loss = validation_loss(model, valid, case["context"], overlaps=model.is_modern)
    return {"loss": loss, "tokens": step * case["batch"] * case["context"]}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], json.loads(sys.argv[2]))))
