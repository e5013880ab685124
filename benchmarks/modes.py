"""PyTorch's modes beside its own functions: jagged tensors, a model in ONNX Runtime, and a sharded
vocabulary.

The last runs on two processes with a thread each, forward and backward, against PyTorch's `loss_parallel`.
"""

import os
import socket
import statistics
import tempfile
import time
from functools import partial

import torch
from torch import distributed

import idealmax
from benchmarks import harness, report


def jagged(axis, shape):
    lengths = torch.randint(1, shape[1], shape[:1], generator=torch.Generator().manual_seed(0))
    x = torch.nested.nested_tensor([torch.randn(n, *shape[2:]) for n in lengths], layout=torch.jagged)
    torch.testing.assert_close(idealmax.softmax(x, axis).values(), x.softmax(axis).values())
    return [harness.burst(partial(softmax, x, axis), 0.2) for softmax in (idealmax.softmax, torch.softmax)]


def onnx(shape):
    import onnxruntime

    x, times = torch.randn(shape), []
    for module in (idealmax.nn.Softmax(-1), torch.nn.Softmax(-1)):
        model = torch.onnx.export(module.eval(), (x,), dynamo=True, verbose=False).model_proto
        session = onnxruntime.InferenceSession(model.SerializeToString())
        times.append(harness.burst(partial(session.run, None, {"input": x.numpy()}), 0.2))
    return times


def _on_one_process(rank, folder, shape, results):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor
    from torch.distributed.tensor.parallel import loss_parallel

    torch.set_num_threads(1)
    torch.manual_seed(0)
    distributed.init_process_group(
        "gloo", store=distributed.FileStore(f"{folder}/store", 2), rank=rank, world_size=2
    )
    x = distribute_tensor(torch.randn(shape), init_device_mesh("cpu", (2,)), [Shard(1)]).requires_grad_()
    target = torch.randint(shape[1], shape[:1])

    def ours():
        return torch.autograd.grad(idealmax.cross_entropy(x, target), x)[0]

    def theirs():
        with loss_parallel():
            return torch.autograd.grad(torch.nn.functional.cross_entropy(x, target), x)[0]

    def seconds(call):
        distributed.barrier()
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    torch.testing.assert_close(ours().to_local(), theirs().to_local())
    times = [statistics.median(seconds(call) for _ in range(9)) for call in (ours, theirs)]
    if not rank:
        results.put(times)
    distributed.destroy_process_group()


def sharded(shape):
    os.environ["GLOO_SOCKET_IFNAME"] = next(
        name for _, name in socket.if_nameindex() if name in ("lo", "lo0")
    )
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_on_one_process, (folder, shape, results), nprocs=2)
    return results.get()


CASES = {
    "jagged softmax, 64 × <512 × 128, last axis": partial(jagged, 2, (64, 512, 128)),
    "jagged softmax, 64 × <512 × 128, ragged axis": partial(jagged, 1, (64, 512, 128)),
    "jagged softmax, 1000 × <100, ragged axis": partial(jagged, 1, (1000, 100)),
    "onnx Softmax, 64 × 1000": partial(onnx, (64, 1000)),
    "sharded cross_entropy, 256 × 50257": partial(sharded, (256, 50257)),
}


def main():
    arguments, rows = report.parser(__doc__).parse_args(), []
    print("Milliseconds per call: idealmax, PyTorch. A ratio above 1 is our lead.")
    for name in report.chosen(CASES, arguments):
        ours, theirs = CASES[name]()
        print(f"{name:48} {ours * 1e3:9.3f} {theirs * 1e3:9.3f} {theirs / ours:6.2f}", flush=True)
        rows.append({"case": name, "idealmax": ours, "torch": theirs})
    report.save(arguments, rows=rows)


if __name__ == "__main__":
    main()
