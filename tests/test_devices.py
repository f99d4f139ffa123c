"""What can be known of the GPU path without a GPU."""

import gc
import math
import os
import weakref
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
import timm
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cache.errors import PipelineError
from cache.quantisers import QUANTISERS
from stages.backbones.backbone import Backbone
from stages.devices import Graphed, choose_device, tensor_cores
from stages.embed.probes import probe
from stages.fit_head import processes, step
from stages.images.pixels import CpuBatch, Picture
from stages.images.views import plan_view
from stages.models.heads import decoder
from stages.models.tasks import TASKS
from tests import tiny
from tests.heads.build import RECIPES, VARIANTS, build

CPU, GPU, INT4 = torch.device("cpu"), torch.device("cuda", 0), QUANTISERS["int4"]
GRID, SAMPLING = (8, 8), ("comfe", "patches")  # In training, that head reads only some of these.
aten = torch.ops.aten

every_head = pytest.mark.parametrize(
    ("key", "task"), [(key, task) for key in VARIANTS for task in TASKS], ids=str
)


def random_batch():
    tokens = torch.randn(8, math.prod(GRID), 32)
    return INT4.encode(tokens) | {
        "cls": tokens[:, 0].half(),
        "affine": torch.eye(2, 3).repeat(8, 1, 1),
        "labels": torch.randint(5, (8, 1)),
    }


def losses_of_steps(key, device, n_images=0, has_noise=False):
    """Train on a new batch at each step."""
    torch.manual_seed(0)
    head = build(key, 5, GRID, 32).to(device).train(has_noise)
    run = step.Step(head, INT4, device, n_images)
    batches = ({name: a.to(device) for name, a in random_batch().items()} for _ in range(8))
    return [run(batch, 1e-4 * number)[0].item() for number, batch in enumerate(batches)]


class Hazards(TorchDispatchMode):
    """Lists the operations that would make the host wait for a GPU, or that MPS lacks."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        dtypes = {leaf.dtype for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)}
        if func in (aten.index.Tensor, aten.index_put.default, aten.index_put_.default):
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags}
        # A tensor that starts as NumPy's or Python's is still on the host.
        if waits or (torch.float64 in dtypes and func is not aten.lift_fresh.default):
            self.found.add(str(func))
        return result


def test_hazards_are_seen():
    values = torch.rand(3)
    with Hazards() as hazards:
        values[values > 0.5], bool(values[0]), values.double(), values[torch.arange(2)].sum()
    assert len(hazards.found) == 3


@every_head
def test_a_head_never_waits_for_the_device_and_needs_no_float64(key, task):
    head, batch = build(key, 5, GRID, 32, task, all_terms=True), random_batch()
    with Hazards() as hazards:
        step.Step(head, INT4, CPU, 0)(batch, 1e-3)
        head.eval()(INT4.decode(batch, torch.float32), batch["cls"].float())
    assert not hazards.found


def fake_on_gpu(module):
    """Inside FakeTensorMode, move a module to a GPU that need not exist."""
    for part in module.modules():
        for tensors in (part._parameters, part._buffers):
            for name, tensor in tensors.items():
                if tensor is not None:
                    tensors[name] = torch.empty(tensor.shape, dtype=tensor.dtype, device=GPU)
    return module


@every_head
def test_a_head_keeps_every_tensor_on_its_device(key, task):
    head, batch = build(key, 5, GRID, 32, task, all_terms=True), random_batch()
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        batch = {name: array.to(GPU) for name, array in batch.items()}
        losses = step.losses(fake_on_gpu(head), INT4, torch.float32, batch)
        output = head.eval()(INT4.decode(batch, torch.float32), batch["cls"].float())
        assert {tensor.device for tensor in tree_leaves([losses, output])} == {GPU}
        with pytest.raises(RuntimeError, match="devices"):
            losses + torch.ones(len(losses))


@pytest.fixture(params=[{}, {"size": (176, 80), "tile": 64}], ids=["whole", "tiled"])
def embedding(request, tiny_settings):
    """A backbone, some photos, and a function that does all of embed's work on the device."""
    encoding = tiny.encoding(**request.param)
    backbone = Backbone(encoding, Path(tiny_settings["weights"]).read_bytes(), CPU, torch.float32)
    photos = CpuBatch([Picture.load(tiny.draw_photo("red", n), encoding) for n in (0, 1)], CPU)

    def run():
        plan = plan_view("turned0", "ab", photos.sizes, encoding)
        pixels = photos.render(plan, encoding.size, backbone.mean)
        patches = backbone.embed(pixels)[1]
        return [probe(backbone, pixels), *(q.encode(patches) for q in QUANTISERS.values())]

    return backbone, photos, run


def test_embedding_never_waits_for_the_device_and_needs_no_float64(embedding):
    with Hazards() as hazards:
        embedding[2]()
    assert not hazards.found


def test_embedding_keeps_every_tensor_on_its_device(embedding):
    backbone, photos, run = embedding
    with FakeTensorMode(allow_non_fake_inputs=True):
        fake_on_gpu(backbone)
        photos._device = GPU
        assert {tensor.device for tensor in tree_leaves(run())} == {GPU}


def compile_with(monkeypatch, **options):
    compile = torch.compile
    torch.compiler.reset()
    monkeypatch.setattr(step, "can_compile", lambda device: True)
    monkeypatch.setattr(torch, "compile", lambda f, **given: compile(f, **given, **options))


@pytest.mark.parametrize(
    ("key", "has_noise"), [*((key, False) for key in VARIANTS), (SAMPLING, True)], ids=str
)
def test_a_step_compiles_to_one_graph(key, has_noise, monkeypatch, capsys):
    monkeypatch.setattr(decoder, "dropout", torch.nn.functional.dropout)  # As on a GPU.
    expected = losses_of_steps(key, CPU, 0, has_noise)
    compile_with(monkeypatch, backend="eager", fullgraph=True)
    assert losses_of_steps(key, CPU, 10**12, has_noise) == pytest.approx(expected, rel=1e-3)
    assert "failed" not in capsys.readouterr().err


def test_a_compilation_that_fails_goes_on_eagerly_with_one_note(monkeypatch, capsys):
    def without_headers(graph, inputs):
        raise OSError("Python.h: No such file or directory")

    key = next(key for key in RECIPES if key[0] == "linear")
    expected = losses_of_steps(key, CPU)
    compile_with(monkeypatch, backend=without_headers)
    assert losses_of_steps(key, CPU, 10**12) == expected
    assert capsys.readouterr().err.count("Compiling failed") == 1


@pytest.mark.parametrize("fails", [False, True])
def test_a_graph_is_replayed_or_else_left_out_with_one_note(fails, monkeypatch, capsys):
    """CUDA is a mock here, so this follows the calls. tests/test_gpu.py has the real thing."""
    cuda, seen = mock.MagicMock(), []
    graph = cuda.CUDAGraph.return_value
    graph.capture_end.side_effect = [RuntimeError("invalidated") if fails else None, None]
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", mock.Mock(), raising=False)
    graphed = Graphed(lambda inputs: seen.append((int(inputs["x"]), gc.isenabled())), CPU, 1)
    for x in range(3):
        graphed({"x": torch.tensor(x)})
    graphed.close()
    assert seen == [(0, True), (1, False), *[(1, True), (2, True)] * fails]
    assert (graph.replay.call_count, graph.reset.call_count) == ((0, 0) if fails else (2, 1))
    assert capsys.readouterr().err.count("Capturing a CUDA graph failed") == fails


def test_a_replayed_backbone_pads_its_batches_and_keeps_each_result(embedding, monkeypatch):
    def graphed(function, device, n_eager):
        def replay(inputs):
            assert len(inputs["tiles"]) == backbone.tiles_per_batch
            results = function(inputs)
            static.extend(() if static else results)
            return tuple(old.copy_(new) for old, new in zip(static, results, strict=True))

        return replay

    backbone, static = embedding[0], []
    pixels = torch.rand(backbone.batch_size + 1, 3, *backbone.encoding.size[::-1])
    monkeypatch.setattr("stages.backbones.cuda.Graphed", graphed)
    backbone.speed_up(n_views=0)
    torch.testing.assert_close(backbone.embed(pixels), backbone(pixels), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "n_processes", "has_nccl", "expected"),
    [
        (None, 2, True, ("cuda:1", "nccl")),
        ("cuda", 2, False, ("cuda:1", "gloo")),
        ("cpu", 3, True, ("cpu", "gloo")),
        ("cuda:0", 2, True, "needs its own GPU"),
        (None, 3, True, "3 processes for 2 GPU"),
    ],
)
def test_each_torchrun_process_takes_a_gpu_of_its_own(
    name, n_processes, has_nccl, expected, monkeypatch
):
    dist = mock.Mock(is_nccl_available=lambda: has_nccl)
    monkeypatch.setattr(processes, "dist", dist)
    monkeypatch.setattr(torch, "cuda", mock.Mock(device_count=lambda: 2, current_device=lambda: 0))
    sizes = dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(n_processes))
    with mock.patch.dict(os.environ, sizes, LOCAL_RANK="1"), ExitStack() as stack:
        if isinstance(expected, str):
            stack.enter_context(pytest.raises(PipelineError, match=expected))
        with processes.joined(name) as device:
            assert (str(device), *dist.init_process_group.call_args.args) == expected


def test_a_step_is_freed_without_the_garbage_collector(request):
    gc.disable()
    request.addfinalizer(gc.enable)
    head = build(next(iter(RECIPES)), 5, (4, 4), 32)
    step.Step(head, INT4, CPU, 0)  # PyTorch's first optimiser keeps the frames that made it.
    run = step.Step(head, INT4, CPU, 0)
    run(random_batch(), 1e-3)
    alive = weakref.ref(run)
    del run
    assert alive() is None


@pytest.mark.parametrize(("chosen", "used"), [("none", "tf32"), ("ieee", "ieee"), ("tf32", "tf32")])
def test_tensor_cores_respect_the_callers_precision(chosen, used, request):
    matmul = torch.backends.cuda.matmul
    matmul.fp32_precision = chosen
    request.addfinalizer(lambda: setattr(matmul, "fp32_precision", "none"))
    with tensor_cores():
        assert matmul.fp32_precision == used
    assert matmul.fp32_precision == chosen


@pytest.mark.parametrize("layer_scale", [None, 0.5])
def test_fused_blocks_give_the_plain_ones_tokens(layer_scale):
    fused = pytest.importorskip("stages.backbones.fused")
    torch.manual_seed(0)
    model = timm.create_model("test_vit", embed_dim=48, depth=2, init_values=layer_scale)
    for parameter in model.requires_grad_(False).to(device := choose_device()).parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    tokens = torch.randn(2, 5, 48, device=device)
    found = fused.FusedBlocks(model.blocks)(tokens)
    torch.testing.assert_close(found, model.blocks(tokens), atol=5e-3, rtol=0)
