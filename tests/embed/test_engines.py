import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import safetensors.torch
import timm
import torch

from stages.backbones import cpu
from stages.backbones.backbone import Backbone
from stages.backbones.weights import hub_weights
from stages.devices import has_bf16, single_core_threads
from tests import tiny

CPU, VIT = torch.device("cpu"), "vit_small_patch14_reg4_dinov2.lvd142m"

needs_kernels = pytest.mark.skipif(
    not cpu.suits(timm.create_model("test_vit")), reason="8-bit products need an x86 CPU"
)


def assert_same_but_for_rounding(found, expected):
    """The fast model cuts its patches by a matrix product, which adds up in another order."""
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-3)


@pytest.fixture(scope="module")
def backbone():
    return Backbone(tiny.encoding(112, backbone=VIT), hub_weights(VIT), CPU)


@pytest.fixture(scope="module")
def pixels():
    """Blotches and noise. Then a ramp and a dark frame, whose tokens differ by little."""
    random = torch.Generator().manual_seed(0)
    blotches = torch.rand(1, 3, 7, 7, generator=random)
    noise = torch.rand(3, 112, 112, generator=random)
    smooth = torch.nn.functional.interpolate(blotches, 112, mode="bilinear")[0]
    return torch.stack([smooth, noise, torch.linspace(0, 1, 112).expand(3, 112, -1), noise / 30])


@needs_kernels
@pytest.mark.parametrize("bf16", sorted({False, has_bf16(CPU)}))
@pytest.mark.parametrize(
    ("in_8_bits", "usual", "worst"), [(True, 0.995, 0.95), (False, 0.999, 0.99)]
)
def test_fast_tokens_are_close_on_any_picture(backbone, pixels, bf16, in_8_bits, usual, worst):
    from stages.backbones.blocks import compiled_blocks

    model = backbone.model
    tokens = model._pos_embed(model.patch_embed(backbone._normalised(pixels)))
    found = model.norm(compiled_blocks(model, in_8_bits, bf16, 2)(tokens, None))
    cosines = torch.cosine_similarity(found, model.norm(model.blocks(tokens)), -1).mean(1)
    assert cosines[:2].min() > usual and cosines.min() > worst
    assert (cosines.max() < 0.9995) == in_8_bits


@needs_kernels
def test_a_view_depends_neither_on_its_batch_nor_on_its_thread(backbone, pixels):
    together = backbone.embed(pixels)[1]
    with single_core_threads(2) as cores:
        alone = [patches for _, patches in cores.map(backbone.embed, pixels.split(1))]
    assert torch.cosine_similarity(torch.cat(alone), together, -1).mean(1).min() > 0.99


@needs_kernels
def test_it_steps_down_when_the_tokens_drift(pixels, monkeypatch, capsys):
    monkeypatch.setattr("stages.backbones.blocks.REACH", 1.0)
    backbone = Backbone(tiny.encoding(112, backbone=VIT), hub_weights(VIT), CPU)
    for _ in range(2):
        cosines = torch.cosine_similarity(backbone.embed(pixels)[1], backbone(pixels)[1], -1)
        assert cosines.mean() > cpu.MIN_COSINE
    assert capsys.readouterr().err.count("With 8-bit products, these photos") == 1


@pytest.mark.parametrize(
    ("cosines", "n_checked", "n_kept"),
    [([0.998] * 12, 1, 12), ([0.9961] * 12, 6, 12), ([0.996] + [0.993] * 11, 2, 1)],
    ids=["good", "near the line", "a lucky first view"],
)
def test_views_are_checked_until_luck_is_ruled_out(cosines, n_checked, n_kept):
    checked, true = [], torch.tensor([[[1.0, 0.0]]])
    fast = iter(torch.tensor([[[c, (1 - c**2) ** 0.5]]]) for c in cosines)
    model = SimpleNamespace(norm=lambda x: x, blocks=[lambda x, attn_mask: checked.append(x) or x])
    ladder = cpu._Ladder(model, [("fast", lambda: lambda *_: next(fast))], "photos")
    found = torch.cat([ladder(true, None) for _ in cosines])[:, 0, 0]
    assert found.mean() >= cpu.MIN_COSINE and (found < 1).sum() == n_kept
    assert len(checked) == n_checked + len(cosines) - n_kept


@needs_kernels
def test_float32_stays_exact_once_openvino_takes_over(pixels, monkeypatch):
    from stages.backbones.runtime import Runner

    run, n_views = Runner.__call__, []
    monkeypatch.setattr(Runner, "__call__", lambda s, t, m: n_views.append(len(t)) or run(s, t, m))
    monkeypatch.setattr(cpu, "VIEWS_TO_REPAY_FLOAT32", len(pixels))
    backbone = Backbone(tiny.encoding(112, backbone=VIT), hub_weights(VIT), CPU, torch.float32)
    backbone.speed_up_float32()
    torch.testing.assert_close(backbone.embed(pixels), backbone.embed(pixels), atol=5e-3, rtol=0)
    assert n_views == [len(pixels)]


@needs_kernels
def test_a_kernel_that_ignores_the_mask_is_caught(monkeypatch, capsys):
    from stages.backbones.runtime import Runner

    run = Runner.__call__
    monkeypatch.setattr(Runner, "__call__", lambda self, tokens, mask: run(self, tokens, None))
    backbone = Backbone(tiny.encoding(112, backbone=VIT), hub_weights(VIT), CPU)
    arguments = torch.rand(1, 3, 112, 112), (torch.arange(64) // 32)[None], 2
    assert_same_but_for_rounding(
        backbone.embed_apart(*arguments), backbone.embed_apart(*arguments, plainly=True)
    )
    assert "Going on with plain PyTorch" in capsys.readouterr().err


@needs_kernels
def test_it_goes_on_if_openvino_cannot_compile(pixels, monkeypatch, capsys):
    def refuse(*_):
        raise RuntimeError("No kernel\nfor this CPU")

    monkeypatch.setattr("stages.backbones.runtime.openvino.compile_model", refuse)
    backbone = Backbone(tiny.encoding(112, backbone=VIT), hub_weights(VIT), CPU)
    assert_same_but_for_rounding(backbone.embed(pixels), backbone(pixels))
    assert "(No kernel for this CPU). Going on with plain PyTorch" in capsys.readouterr().err


@needs_kernels
def test_openvino_is_imported_without_its_telemetry(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('Telemetry was loaded.')")

    def error_of(module):
        command, env = [sys.executable, "-c", f"import {module}"], {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True).stderr

    assert "Telemetry was loaded" in error_of("openvino")
    assert error_of("stages.backbones.runtime") == ""


@pytest.mark.parametrize(
    "options", [{"qk_norm": True}, {"act_layer": "silu"}, {"norm_layer": "rmsnorm"}], ids=str
)
def test_blocks_of_another_kind_are_left_alone(options):
    assert not cpu.suits(timm.create_model("test_vit", **options))


@needs_kernels
def test_packed_layers_compute_the_same(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    model, inputs = (
        timm.create_model("test_vit").eval().requires_grad_(False),
        torch.rand(2, 3, 160, 160),
    )
    expected = model.forward_features(inputs)
    cpu.pack_linear_layers(model)
    torch.testing.assert_close(model.forward_features(inputs), expected, atol=1e-4, rtol=0)


@needs_kernels
def test_so_does_the_packed_product_that_cuts_patches(backbone, pixels, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    cut = cpu.sped_up(backbone.model).patch_embed
    assert cut.proj.linear.forward.func is cpu._packed_linear
    assert_same_but_for_rounding(cut(pixels), backbone.model.patch_embed(pixels))


@pytest.mark.parametrize("plainly", [True, False])
def test_a_region_apart_is_that_region_with_the_other_tokens_dropped(backbone, pixels, plainly):
    model, regions = backbone.model, (torch.arange(64) % 8 // 3)[None]
    cls, patches = backbone.embed_apart(pixels[:1], regions, 2, plainly)
    tokens = model._pos_embed(model.patch_embed(backbone._normalised(pixels[:1])))
    for region in range(2):
        kept = torch.cat([torch.ones(5, dtype=torch.bool), regions[0] == region])
        alone = model.norm(model.blocks(tokens[:, kept]))[0]
        assert torch.cosine_similarity(cls[0, region], alone[0], 0) > 0.99
        assert torch.cosine_similarity(patches[regions == region], alone[5:]).mean() > 0.99
    assert not patches[regions == 2].any()


def test_another_backbone_sees_a_region_on_grey():
    weights = safetensors.torch.save(timm.create_model("test_resnet").state_dict())
    backbone = Backbone(tiny.encoding(128, backbone="test_resnet"), weights, CPU)
    views, regions = torch.rand(2, 3, 128, 128), (torch.arange(16) // 8).expand(2, -1)
    views[1, :, :64] = views[0, :, :64]
    cls, _ = backbone.embed_apart(views, regions, 2)
    assert torch.equal(cls[0, 0], cls[1, 0]) and not torch.equal(cls[0, 1], cls[1, 1])
