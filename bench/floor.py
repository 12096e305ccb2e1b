"""A model's floor: about the least time in which an H100 could run it.

    max(least bytes / 3.0 TB/s, FLOPs / 780 TFLOP/s) + 0.75 µs x dependent steps + 6.5 µs

The three counts come from the model's graph, leaving out all that does not depend on the input:

    FLOPs            two for each multiply-add of a product, convolution or attention
    least bytes      the input, the output, and each weight once; of a table, only the rows looked up
    dependent steps  the longest chain of products, convolutions, attentions, pools and table look-ups;
                     norms, activations and changes of layout are taken to be fused into those

The rate is that of 16-bit tensor cores at every precision, so the floor of fp32 is a loose one.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.fx import Node

BYTES_PER_US = 3.0e6
FLOPS_PER_US = 780e6
STEP_US = 0.75  # one node of a CUDA graph, with programmatic dependent launch
LAUNCH_US = 6.5  # launching a graph and waiting for it

OTHER_STEPS = {"embedding", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"}


@dataclass(frozen=True)
class Cost:
    flops: int
    weights: int  # in elements, since their size follows the precision
    io_bytes: int
    steps: int

    def floor_us(self, weight_size: int) -> float:
        least_bytes = self.weights * weight_size + self.io_bytes
        work_us = max(least_bytes / BYTES_PER_US, self.flops / FLOPS_PER_US)
        return work_us + STEP_US * self.steps + LAUNCH_US


def operator_of(node: Node) -> str:
    return getattr(node.target, "__name__", "").partition(".")[0]


def value_of(node: Node) -> Tensor:
    value: Tensor = node.meta["val"]
    return value


def multiply_adds(node: Node) -> int:
    def operand(index: int) -> Tensor:
        argument = node.args[index]
        assert isinstance(argument, Node)
        return value_of(argument)

    match operator_of(node):
        case "linear" | "matmul" | "mm" | "bmm":
            depth = operand(0).shape[-1]
        case "addmm":
            depth = operand(1).shape[-1]
        case "conv1d" | "conv2d":
            depth = operand(1).shape[1:].numel()
        case "conv_transpose1d" | "conv_transpose2d":
            return int(operand(0).numel() * operand(1).shape[1:].numel())
        case "scaled_dot_product_attention":
            depth = 2 * operand(1).shape[-2]  # a product with the keys, and one with the values
        case _:
            return 0
    return int(value_of(node).numel() * depth)


def measure(module: nn.Module, x: Tensor, y: Tensor) -> Cost:
    """Counts the work of y = module(x)."""
    program = torch.export.export(module, (x,))
    inputs = program.graph_signature.user_inputs
    # The longest chain of steps up to each node. Constants are not in it.
    chain = {node: 0 for node in program.graph.nodes if node.name in inputs}
    weights: dict[Node, int] = {}
    flops = 0
    for node in program.graph.nodes:
        before = [chain[source] for source in node.all_input_nodes if source in chain]
        if not before:
            continue
        work = multiply_adds(node)
        flops += 2 * work
        chain[node] = max(before) + (work > 0 or operator_of(node) in OTHER_STEPS)
        for source in node.all_input_nodes:
            value = source.meta.get("val")
            if source not in chain and isinstance(value, Tensor) and value.is_floating_point():
                read = node if operator_of(node) == "embedding" else source
                weights[source] = min(value_of(source).numel(), value_of(read).numel())
    return Cost(flops, sum(weights.values()), x.nbytes + y.nbytes, max(chain.values()))
