"""The peers on PyTorch: `nn.LSTM`, in float32 or under autocast; alone or under DistributedDataParallel."""

import itertools
import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RANK, WORKERS = 0, 1
torch.set_num_threads(len(os.sched_getaffinity(0)))
torch.set_flush_denormal(True)
if "TF_CONFIG" in os.environ:
    _job = json.loads(os.environ["TF_CONFIG"])
    RANK, WORKERS = _job["task"]["index"], len(_job["cluster"]["worker"])
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ.get("HOROVOD_GLOO_IFACE", "lo")
    distributed.init_process_group("gloo", f"tcp://{_job['cluster']['worker'][0]}", rank=RANK, world_size=WORKERS)


class Tutorial(nn.Module):
    def __init__(self, case: dict[str, Any]) -> None:
        super().__init__()
        size, self.limit, self.dropout = case["hidden_size"], case["max_grad_norm"], nn.Dropout(case["dropout"])
        self.embedding = nn.Embedding(case["vocabulary"], size, sparse=True)
        self.lstm = nn.LSTM(size, size, case["num_layers"], dropout=case["dropout"])
        self.softmax = nn.Linear(size, case["vocabulary"])

    def forward(self, ids: torch.Tensor, _words: Any, _places: Any, state: Any) -> Any:
        outputs, state = self.lstm(self.dropout(self.embedding(ids[:-1])), state)
        logits = self.softmax(self.dropout(outputs).flatten(0, 1))
        return functional.cross_entropy(logits, ids[1:].flatten()), state

    def update(self, _step: int, window: int) -> None:
        gradients, norm = merged_gradients(self)
        rate = window * min(1, self.limit / (window * norm))
        for weight, gradient in zip(self.parameters(), gradients, strict=True):
            weight.add_(gradient, alpha=-rate)


class Recipe(nn.Module):
    """dist_ptb's default: tied, a sampled softmax, RMSProp on the touched rows, Muon with a kept whitener."""

    def __init__(self, case: dict[str, Any]) -> None:
        super().__init__()
        self.case, self.dropout = case, nn.Dropout(case["dropout"])
        self.embedding = nn.Embedding(case["vocabulary"], case["width"], sparse=True)
        self.bias = nn.Embedding(case["vocabulary"], 1, sparse=True)
        self.lstm = nn.LSTM(case["width"], case["hidden_size"])
        self.projection = nn.Linear(case["hidden_size"], case["width"], bias=False)
        nn.init.normal_(self.embedding.weight, std=0.05)
        self.log_chance = torch.tensor(np.load(case["batches"])["log_chance"], device=DEVICE)
        self.slots: dict[Any, dict[str, Any]] = {}

    def forward(self, _ids: Any, words: torch.Tensor, places: torch.Tensor, state: Any) -> Any:
        table, bias = self.embedding(words), self.bias(words)[:, 0] - self.log_chance[words]
        inputs = functional.layer_norm(functional.embedding(places[:-1], table), table.shape[1:])
        outputs, state = self.lstm(self.dropout(inputs), state)
        logits = functional.linear(self.projection(self.dropout(outputs)).flatten(0, 1), table, bias)
        return functional.cross_entropy(logits, places[1:].flatten()), state

    def update(self, step: int, _window: int) -> None:
        gradients, norm = merged_gradients(self)
        rate, decay = self.case["learning_rate"], self.case["weight_decay"]
        for weight, gradient in zip(self.parameters(), gradients, strict=True):
            slots = self.slots.setdefault(weight, {}) or self.slots[weight]
            if not slots:
                slots |= {"past": torch.zeros_like(weight), "gram": 0, "unit_square": 0}
            if norm > self.case["max_grad_norm"]:
                gradient = gradient * (self.case["max_grad_norm"] / norm)
            if gradient.dim() == 2 and not gradient.is_sparse:
                weight.mul_(1 - rate * decay).sub_(self.muon(gradient, slots, step), alpha=rate)
                continue
            rows, values = (gradient._indices()[0], gradient._values()) if gradient.is_sparse else (..., gradient)
            square = slots["past"][rows] = slots["past"][rows].mul_(0.995).addcmul_(values, values, value=0.005)
            change = -rate * (1 - 0.995**step) ** 0.5
            weight[rows] = (
                weight[rows].mul_(1 - rate * decay / 2).addcdiv_(values, square.sqrt().add_(3e-6), value=change)
            )

    def muon(self, gradient: torch.Tensor, slots: dict[str, Any], step: int) -> torch.Tensor:
        momentum, is_wide = slots["past"].mul_(0.95).add_(gradient), gradient.shape[0] <= gradient.shape[1]
        if step == 1 or step % 20 == 0:
            gram = momentum @ momentum.T if is_wide else momentum.T @ momentum
            slots["gram"] = gram / gram.trace() + 0.8 * slots["gram"]
            gram, root = slots["gram"] / slots["gram"].norm(), torch.eye(len(gram), device=DEVICE)
            identity = root
            for _ in range(4):
                factor = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
                root, gram = root @ factor, factor @ gram @ factor
            slots["whitener"] = root.to(getattr(torch, self.case["precision"]))
        ahead = gradient.add(momentum, alpha=0.95).to(slots["whitener"].dtype)
        direction = (slots["whitener"] @ ahead if is_wide else ahead @ slots["whitener"]).float()
        slots["unit_square"] = 0.95 * slots["unit_square"] + 0.05 * direction.square().mean(1, keepdim=True)
        direction.mul_((slots["unit_square"] + 1e-20).rsqrt())
        return direction.mul_(2.5 * min(gradient.shape) ** 0.5 / direction.norm())


def merged_gradients(model: nn.Module) -> tuple[list[torch.Tensor], float]:
    gradients = [weight.grad.coalesce() if weight.grad.is_sparse else weight.grad for weight in model.parameters()]
    flat = [(gradient.values() if gradient.is_sparse else gradient).reshape(-1) for gradient in gradients]
    return gradients, float(sum(own @ own for own in flat)) ** 0.5


def halved(group: Any, bucket: distributed.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Sends 16 bits where DDP can, which is not for sparse gradients."""
    is_sparse = bucket.buffer().is_sparse
    return (default_hooks.allreduce_hook if is_sparse else default_hooks.fp16_compress_hook)(group, bucket)


def build(case: dict[str, Any]) -> Callable[[], float]:
    model = (Tutorial if case["optimizer"] == "sgd" else Recipe)(case).to(DEVICE)
    network, is_narrow = model, case["precision"] != "float32"
    if WORKERS > 1:
        network = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
        if is_narrow:
            network.register_comm_hook(None, halved)
    arrays, rows = np.load(case["batches"]), case["batch_size"] // WORKERS
    own = slice(RANK * rows, (RANK + 1) * rows)
    parts = arrays["ids"][:, own].transpose(0, 2, 1), arrays["words"], arrays["places"][:, own].transpose(0, 2, 1)
    batches = itertools.cycle(zip(*(torch.tensor(part.copy(), device=DEVICE).long() for part in parts), strict=True))
    steps, state = itertools.count(1), None

    def step() -> float:
        nonlocal state
        model.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=is_narrow):
            loss, last = network(*next(batches), state)
        loss.backward()
        state = tuple(part.detach() for part in last)
        with torch.no_grad():
            model.update(next(steps), case["num_steps"])
        return loss.item()

    return step
