"""The competitors on PyTorch: `nn.LSTM`, in float32 or under autocast; alone or under DistributedDataParallel.

With dense embedding gradients nothing in a step waits for the host, so on a GPU it can be captured as a CUDA graph.
"""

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

from benchmarks.trainers import repeating

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RANK, WORKERS = 0, 1
torch.set_num_threads(len(os.sched_getaffinity(0)))
torch.set_flush_denormal(True)
torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False  # float32 is exact, as it is in dist_ptb.
if "TF_CONFIG" in os.environ:
    _job = json.loads(os.environ["TF_CONFIG"])
    RANK, WORKERS = _job["task"]["index"], len(_job["cluster"]["worker"])
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ.get("HOROVOD_GLOO_IFACE", "lo")
    distributed.init_process_group("gloo", f"tcp://{_job['cluster']['worker'][0]}", rank=RANK, world_size=WORKERS)


class Tutorial(nn.Module):
    def __init__(self, case: dict[str, Any]) -> None:
        super().__init__()
        size, self.limit, self.dropout = case["hidden_size"], case["max_grad_norm"], nn.Dropout(case["dropout"])
        self.embedding = nn.Embedding(case["vocabulary"], size, sparse=case.get("sparse", True))
        self.lstm = nn.LSTM(size, size, case["num_layers"], dropout=case["dropout"])
        self.softmax = nn.Linear(size, case["vocabulary"])

    def forward(self, ids: torch.Tensor, _words: Any, _places: Any, state: Any) -> Any:
        outputs, state = self.lstm(self.dropout(self.embedding(ids[:-1])), state)
        logits = self.softmax(self.dropout(outputs).flatten(0, 1))
        return functional.cross_entropy(logits, ids[1:].flatten()), state

    def update(self, _step: torch.Tensor, _words: torch.Tensor, window: int) -> None:
        gradients, norm = merged_gradients(self)
        rate = (self.limit / norm).clamp(max=window)
        for weight, gradient in zip(self.parameters(), gradients, strict=True):
            if gradient.is_sparse:
                weight.add_(gradient, alpha=-float(rate))
            else:
                weight.addcmul_(gradient, rate, value=-1)

    def refresh(self) -> None:
        pass


class Recipe(nn.Module):
    """dist_ptb's default: tied, a sampled softmax, RMSProp on the touched rows, Muon with a kept whitener.

    It has the affixes, the shortcut and the context, but not `quick`'s bigrams.
    """

    def __init__(self, case: dict[str, Any]) -> None:
        super().__init__()
        self.case, self.dropout = case, nn.Dropout(case["dropout"])
        self.embedding = nn.Embedding(case["vocabulary"], case["width"], sparse=case.get("sparse", True))
        self.bias = nn.Embedding(case["vocabulary"], 1, sparse=case.get("sparse", True))
        self.lstm = nn.LSTM(case["width"], case["hidden_size"])
        self.projection = nn.Linear(case["hidden_size"], case["width"], bias=False)
        self.shortcut = nn.Linear(case["width"], case["width"], bias=False)
        self.affixes = nn.Parameter(torch.zeros(case["affix_rows"] + 1, case["width"]))
        self.gate = nn.Parameter(torch.zeros(case["hidden_size"] + 1))
        times, decay = torch.arange(case["num_steps"], device=DEVICE), case["context_decay"]
        self.shares = (decay ** (times[:, None] - times).abs()).tril() * (1 - decay**2) ** 0.5
        self.fading = decay ** (times[:, None, None] + 1)
        self.context = torch.zeros(case["batch_size"] // WORKERS, case["width"], device=DEVICE)
        self.spelt = torch.tensor(np.load(case["batches"])["affixes"], device=DEVICE).long()
        nn.init.normal_(self.embedding.weight, std=0.05)
        self.log_chance = torch.tensor(np.load(case["batches"])["log_chance"], device=DEVICE)
        self.to(DEVICE)
        self.tables = self.embedding.weight, self.bias.weight
        self.slots = {weight: {"past": torch.zeros_like(weight)} for weight in self.parameters()}
        for weight, slots in self.slots.items():
            if weight.dim() == 2 and not any(weight is table for table in (*self.tables, self.affixes)):
                whitener = torch.eye(min(weight.shape), device=DEVICE, dtype=getattr(torch, case["precision"]))
                slots |= {"whitener": whitener, "gram": 0, "unit_square": torch.zeros(len(weight), 1, device=DEVICE)}

    def forward(self, _ids: Any, words: torch.Tensor, places: torch.Tensor, state: Any) -> Any:
        table, bias = self.embedding(words), self.bias(words)[:, 0] - self.log_chance[words]
        table = table + 0.25 * functional.embedding(self.spelt[words], self.affixes, len(self.affixes) - 1).sum(1)
        inputs = functional.layer_norm(functional.embedding(places[:-1], table), table.shape[1:])
        with torch.no_grad():
            averages = (self.shares @ inputs.flatten(1)).view_as(inputs) + self.fading * self.context
            self.context.copy_(averages[-1])
        inputs = self.dropout(inputs)
        outputs, state = self.lstm(inputs, state)
        outputs = self.dropout(outputs)
        amount = 0.1 * self.gate[-1] + 0.002 * (outputs @ self.gate[:-1])[..., None]
        features = self.projection(outputs) + 0.2 * self.shortcut(inputs) + amount * averages
        logits = functional.linear(features.flatten(0, 1), table, bias)
        return functional.cross_entropy(logits, places[1:].flatten()), state

    def update(self, step: torch.Tensor, words: torch.Tensor, _window: int) -> None:
        gradients, norm = merged_gradients(self)
        rate, decay = self.case["learning_rate"], self.case["weight_decay"]
        factor, correction = (self.case["max_grad_norm"] / norm).clamp(max=1), (1 - 0.995**step).sqrt()
        for weight, gradient in zip(self.parameters(), gradients, strict=True):
            slots = self.slots[weight]
            if "whitener" in slots:
                weight.mul_(1 - rate * decay).sub_(self.muon(gradient.mul_(factor), slots), alpha=rate)
                continue
            if gradient.is_sparse:
                rows, values = gradient._indices()[0], gradient._values()
            else:
                rows = words if any(weight is table for table in self.tables) else ...
                values = gradient[rows]
            values = values.mul_(factor)
            square = slots["past"][rows] = slots["past"][rows].mul_(0.995).addcmul_(values, values, value=0.005)
            size = square.sqrt().add_(3e-6).div_(correction)
            weight[rows] = weight[rows].mul_(1 - rate * decay / 2).addcdiv_(values, size, value=-rate)

    def muon(self, gradient: torch.Tensor, slots: dict[str, Any]) -> torch.Tensor:
        momentum, whitener = slots["past"].mul_(0.95).add_(gradient), slots["whitener"]
        ahead = gradient.add(momentum, alpha=0.95).to(whitener.dtype)
        direction = (whitener @ ahead if len(gradient) == len(whitener) else ahead @ whitener).float()
        slots["unit_square"].lerp_(direction.square().mean(1, keepdim=True), 0.05)
        direction.mul_((slots["unit_square"] + 1e-20).rsqrt())
        return direction.mul_(2.5 * min(gradient.shape) ** 0.5 / direction.norm())

    def refresh(self) -> None:
        for slots in (slots for slots in self.slots.values() if "whitener" in slots):
            momentum = slots["past"]
            gram = momentum @ momentum.T if len(momentum) == len(slots["whitener"]) else momentum.T @ momentum
            slots["gram"] = gram / gram.trace() + 0.8 * slots["gram"]
            gram, root = slots["gram"] / slots["gram"].norm(), torch.eye(len(gram), device=DEVICE)
            identity = root
            for _ in range(4):
                factor = 3.4445 * identity - 4.775 * gram + 2.0315 * gram @ gram
                root, gram = root @ factor, factor @ gram @ factor
            slots["whitener"].copy_(root)


def merged_gradients(model: nn.Module) -> tuple[list[torch.Tensor], torch.Tensor]:
    gradients = [weight.grad.coalesce() if weight.grad.is_sparse else weight.grad for weight in model.parameters()]
    flat = [(gradient.values() if gradient.is_sparse else gradient).reshape(-1) for gradient in gradients]
    return gradients, torch.stack([vector @ vector for vector in flat]).sum().sqrt()


def halved(group: Any, bucket: distributed.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Sends 16 bits where DDP can, which is not for sparse gradients."""
    is_sparse = bucket.buffer().is_sparse
    return (default_hooks.allreduce_hook if is_sparse else default_hooks.fp16_compress_hook)(group, bucket)


def build(case: dict[str, Any]) -> Callable[[int], float]:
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
    batch = [tensor.clone() for tensor in next(batches)]  # A CUDA graph reads and writes fixed tensors.
    dtype, number = getattr(torch, case["precision"]), torch.zeros((), device=DEVICE)
    state = tuple(torch.zeros(case["num_layers"], rows, case["hidden_size"], device=DEVICE, dtype=dtype) for _ in "hc")

    def train() -> torch.Tensor:
        model.zero_grad()
        with torch.autocast(DEVICE, dtype if is_narrow else None, enabled=is_narrow, cache_enabled=False):
            loss, last = network(*batch, state)
        loss.backward()
        with torch.no_grad():
            for part, new in zip(state, last, strict=True):
                part.copy_(new)
            model.update(number.add_(1), batch[1], case["num_steps"])
        return loss.detach()

    train_once, steps = (captured(train) if case.get("captured") else train), itertools.count(1)

    def step() -> torch.Tensor:
        for tensor, new in zip(batch, next(batches), strict=True):
            tensor.copy_(new)
        loss = train_once()
        if next(steps) % 20 == 1:
            model.refresh()
        return loss

    return repeating(step)


def captured(train: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    side = torch.cuda.Stream()  # PyTorch asks for a few steps on another stream first.
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            train()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = train()

    # The graph holds only addresses, so this keeps `train`, and with it the tensors at those addresses.
    def replay(_train: Any = train) -> torch.Tensor:
        graph.replay()
        return loss

    return replay
