"""All that is done one way on a CPU and another on a GPU. It changes the speed, and the model only by rounding."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    name: str
    # On a CPU, TensorFlow's own kernels win on large products, so only the parts between them are compiled.
    compiles_whole: bool
    # On a GPU, a loop's every turn is launched by the host. Unrolled, the whole step is one CUDA graph.
    unrolled_steps: int
    # Batches of each shape compile the whole step anew, so padding costs less than another shape. 0: no limit.
    most_shapes: int
    # TensorFlow's GPU collectives refuse bfloat16, and float16 would flush or overflow what bfloat16 holds.
    sums_in_float32: bool
    collective_ops: bool  # Within a process too, and over NCCL where there is any
    # A time step is too small to share among a CPU's threads, so each gets rows of its own.
    most_lanes: int
    # A sliced softmax and a shared update exchange in the midst of their work, which XLA cannot compile.
    divides_weights: bool
    # A GPU adds up a table's rows in no fixed order, so replicas that each did so would drift apart.
    sends_rows: bool


CPU = Plan(
    "cpu",
    compiles_whole=False,
    unrolled_steps=1,
    most_shapes=0,
    sums_in_float32=False,
    collective_ops=False,
    most_lanes=4,
    divides_weights=True,
    sends_rows=True,
)
GPU = Plan(
    "gpu",
    compiles_whole=True,
    unrolled_steps=48,
    most_shapes=6,
    sums_in_float32=True,
    collective_ops=True,
    most_lanes=1,
    divides_weights=False,
    sends_rows=False,
)
PLANS = {plan.name: plan for plan in (CPU, GPU)}
