import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torchvision.transforms.functional import normalize, to_tensor

import pipeline
from stages.backbones.backbone import Backbone
from stages.data.features import Features
from tests import tiny

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("name", "storage", "least"),
    [
        ("vit_small_patch14_dinov2", "int8", 0.995),
        ("vit_small_patch14_dinov2", "int4", 0.99),
        ("vit_small_patch14_reg4_dinov2", "fp16", 0.995),
    ],
)
def test_cached_tokens_match_timm_in_float32(tmp_path, name, storage, least):
    photos = tiny.save_photos(tmp_path / "photos" / "test", range(2)).parent
    features = Features(pipeline.embed(photos, backbone=name, storage=storage))
    ids, views = next(features.views(features.ids("test"), CPU))
    model = timm.create_model(name, pretrained=True, img_size=224).eval()
    paths = features.images["path"].take(ids).to_pylist()
    resized = [Image.open(photos / p).resize((224, 224), Image.Resampling.BICUBIC) for p in paths]
    pixels = torch.stack(list(map(to_tensor, resized)))
    with torch.no_grad():
        config = model.pretrained_cfg
        expected = model.forward_features(normalize(pixels, config["mean"], config["std"]))
    patches = expected[:, model.num_prefix_tokens :]
    assert torch.cosine_similarity(views.tokens, patches, dim=-1).mean() >= least
    assert torch.cosine_similarity(views.cls, expected[:, 0]).mean() >= 0.995


def random_backbone(name, size, **options):
    weights = safetensors.torch.save(timm.create_model(name).state_dict())
    return Backbone(tiny.encoding(size, backbone=name), weights, CPU, **options)


@pytest.mark.parametrize(
    ("name", "size", "n_patches"),
    [
        ("test_vit3", 64, 16),
        ("deit_tiny_distilled_patch16_224", 64, 16),
        ("eva02_tiny_patch14_224", 56, 16),
    ],
)
def test_other_transformers_give_only_patch_tokens(name, size, n_patches):
    cls, patches = random_backbone(name, size).embed(torch.rand(3, 3, size, size))
    assert patches.shape[:2] == (3, n_patches)
    assert cls.shape == (3, patches.shape[2])


def test_a_backbone_that_overflows_float16_moves_to_float32():
    state = timm.create_model("test_vit").state_dict()
    state["pos_embed"] *= 1e7
    encoding = tiny.encoding(160, backbone="test_vit")
    backbone = Backbone(encoding, safetensors.torch.save(state), CPU, torch.float16)
    assert backbone.embed(torch.rand(1, 3, 160, 160))[1].isfinite().all()
    assert backbone.dtype == torch.float32


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [("test_vit", 70, "not a multiple"), ("test_resnet", 64, "not a vision transformer")],
)
def test_an_unsuitable_backbone_is_refused(name, size, message):
    with pytest.raises(pipeline.PipelineError, match=message):
        random_backbone(name, size)
