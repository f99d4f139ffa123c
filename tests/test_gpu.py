"""What only a CUDA device runs. On one, every other test runs there too."""

import pytest
import torch

from cache.quantisers import QUANTISERS
from stages.embed.embedder import decode_jpegs
from stages.fit_head import step
from stages.images.pixels import Picture
from tests import tiny
from tests.heads.build import RECIPES, build

on_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=on_cuda)])
def test_batched_jpeg_decoding_gives_pillows_picture(tiny_photos, device):
    files = [path.read_bytes() for path in sorted(tiny_photos.rglob("*.jpg"))[::8]]
    encoded = [torch.frombuffer(bytearray(data), dtype=torch.uint8) for data in files]
    for data, found in zip(files, decode_jpegs(encoded, torch.device(device)), strict=True):
        expected = Picture.load(data, tiny.encoding(224))
        assert found.size == expected.size
        assert (found.pixels.cpu().float() - expected.pixels).abs().mean() < 1.5


def losses_of_steps(key, device, n_images=0):
    """Train without noise, on a new batch at each step."""
    torch.manual_seed(0)
    head = build(key, 5, (4, 4), 32).to(device).eval()
    run, losses = step.Step(head, QUANTISERS["int4"], torch.device(device), n_images), []
    for number in range(8):
        tokens = torch.randn(8, 16, 32)
        batch = QUANTISERS["int4"].encode(tokens) | {
            "cls": tokens[:, 0].half(),
            "affine": torch.eye(2, 3).repeat(8, 1, 1),
            "labels": torch.randint(5, (8, 1)),
        }
        on_device = {name: array.to(device) for name, array in batch.items()}
        losses.append(run(on_device, 1e-4 * number)[0].item())
    return losses


@on_cuda
@pytest.mark.parametrize("n_images", [0, 10**9], ids=["graph", "compiled"])
@pytest.mark.parametrize("key", RECIPES)
def test_a_captured_step_equals_an_eager_one(key, n_images, monkeypatch):
    captured = losses_of_steps(key, "cuda", n_images)
    monkeypatch.setattr(step, "EAGER_STEPS", 100)
    assert captured == pytest.approx(losses_of_steps(key, "cuda"), rel=0.03)


@pytest.mark.parametrize("key", RECIPES)
def test_a_step_is_one_graph_that_never_waits_for_the_device(key, monkeypatch):
    """Anything that reads a value, or makes a shape from one, would break compilation here."""
    expected = losses_of_steps(key, "cpu")
    compile = torch.compile
    torch.compiler.reset()
    monkeypatch.setattr(step, "can_compile", lambda device: True)
    monkeypatch.setattr(
        torch,
        "compile",
        lambda f, **options: compile(f, backend="eager", fullgraph=True, **options),
    )
    assert losses_of_steps(key, "cpu", 10**9) == pytest.approx(expected, rel=1e-3)
