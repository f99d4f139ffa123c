import json
import shutil

import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub import constants
from PIL import Image
from torchvision.transforms.functional import normalize, to_tensor

import pipeline
from stages.backbones.arguments import parse_arguments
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


def test_building_makes_no_spare_copy_of_the_weights(monkeypatch):
    copied = []
    monkeypatch.setattr(torch.Tensor, "__deepcopy__", lambda t, memo: copied.append(t.shape) or t)
    random_backbone("test_vit3", 64)
    assert copied == []


def test_a_backbone_that_overflows_float16_moves_to_float32():
    state = timm.create_model("test_vit").state_dict()
    state["pos_embed"] *= 1e7
    encoding = tiny.encoding(160, backbone="test_vit")
    backbone = Backbone(encoding, safetensors.torch.save(state), CPU, torch.float16)
    assert backbone.embed(torch.rand(1, 3, 160, 160))[1].isfinite().all()
    assert backbone.dtype == torch.float32


@pytest.fixture
def embed(tmp_path):
    """Return a function that embeds three photos with a model's weights, and gives their cache."""
    photos = tiny.save_photos(tmp_path / "photos" / "test", range(1)).parent

    def run(model, **settings):
        if model is not None:
            safetensors.torch.save_file(model.state_dict(), "weights.safetensors")
            settings["weights"] = "weights.safetensors"
        settings = {"backbone": tiny.BACKBONE, "size": 160, "storage": "fp16"} | settings
        return Features(pipeline.embed(photos, **settings))

    return run


def stored_and_input(features, mean, std):
    """A cache's views, and what timm should be given to make them."""
    ids, views = next(features.views(features.ids("test"), CPU))
    paths = features.images["path"].take(ids).to_pylist()
    photos = [Image.open(f"photos/{path}").resize(features.encoding.size, 3) for path in paths]
    return views, normalize(torch.stack(list(map(to_tensor, photos))), mean, std)


def cosine(found, expected):
    return torch.cosine_similarity(found, expected, dim=-1).mean()


def test_weights_with_layer_scale_are_refused_until_the_model_has_it(embed):
    model = timm.create_model("test_vit", init_values=0.3).eval()
    with pytest.raises(pipeline.PipelineError, match=r"ls1.*--backbone-args init_values=1e-5"):
        embed(model)
    mean, std = [0.7, 0.6, 0.7], [0.2, 0.3, 0.1]
    features = embed(model, backbone_args="init_values=1e-5", mean="0.7,0.6,0.7", std=".2,.3,.1")
    views, pixels = stored_and_input(features, mean, std)
    assert cosine(views.tokens, model.forward_features(pixels)[:, 1:]) > 0.999
    assert features.location != embed(model, backbone_args="init_values=1e-5").location


def test_arguments_can_name_layers(embed):
    layers = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU, "reg_tokens": 2}
    model = timm.create_model("test_vit", **layers).eval()
    features = embed(model, backbone_args="mlp_layer=SwiGLUPacked, act_layer=SiLU,reg_tokens=2")
    views, pixels = stored_and_input(features, 0.5, 0.5)
    assert cosine(views.tokens, model.forward_features(pixels)[:, 3:]) > 0.999


def test_arguments_are_read_as_data():
    text = "a=1e-5,b=[2, 2],c=(1,2),d=True,e=none,f=map,g='',h=-3"
    expected = {"a": 1e-5, "b": [2, 2], "c": [1, 2], "d": True, "e": None, "f": "map", "g": ""}
    assert parse_arguments(text) == expected | {"h": -3}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 70}, "not a multiple.*Try 64"),
        ({"backbone": "test_vit"}, "Pass --mean and --std.*--backbone test_vit.r160_in1k"),
        ({"mean": "0.5"}, "go together"),
        ({"mean": "124,116,104", "std": "1"}, "--mean must be three numbers"),
        ({"mean": "0.5", "std": "0"}, "--std must be three numbers"),
        ({"backbone_args": "depth=len('ab')"}, "Cannot read"),
        ({"backbone_args": "depth"}, "Cannot read"),
        ({"backbone_args": "checkpoint_path=x"}, "cannot set checkpoint_path"),
        ({"backbone_args": "dept=2"}, "unexpected keyword argument 'dept'"),
        ({"backbone_args": "depth=2"}, r"hold layers.*blocks\.2"),
        ({"backbone_args": "init_values=1"}, r"lack blocks\.0\.ls1"),
        ({"backbone": "timm/resnet18"}, "hf-hub:OWNER/NAME"),
    ],
)
def test_settings_that_do_not_fit_are_refused(embed, settings, message):
    with pytest.raises(pipeline.PipelineError, match=message):
        embed(timm.create_model("test_vit"), **settings)


def test_an_attention_pool_stands_in_for_a_class_token(embed):
    model = timm.create_model("test_vit3").eval()
    features = embed(model, backbone="test_vit3.r160_in1k")
    views, pixels = stored_and_input(features, 0.5, 0.5)
    assert cosine(views.cls, model.forward_head(model.forward_features(pixels), True)) > 0.999
    assert cosine(views.cls, views.tokens.mean(1)) < 0.9


def test_an_encoding_that_names_no_pool_means_the_mean():
    cls, patches = random_backbone("test_vit3", 64).embed(torch.rand(1, 3, 64, 64))
    assert torch.equal(cls, patches.mean(1))


@pytest.mark.parametrize(("storage", "least"), [("int4", 0.99), ("int8", 0.995)])
def test_a_convolutional_network_gives_standardised_tokens(embed, storage, least):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    features = embed(None, backbone="hf-hub:timm/resnet18.a1_in1k", size="224x160", storage=storage)
    views, pixels = stored_and_input(features, *map(model.pretrained_cfg.get, ("mean", "std")))
    expected = model.forward_features(pixels).flatten(2).mT
    assert features.grid == (5, 7)
    assert cosine(views.tokens, expected - expected.mean(2, keepdim=True)) > least
    assert views.cls.std(1).tolist() == pytest.approx([1] * 3, abs=0.01)


def test_a_hub_model_is_built_as_its_config_says_and_then_needs_no_network(
    embed, tiny_photos, tmp_path, monkeypatch
):
    repository = tmp_path / "hub" / "models--lab--slides"
    snapshot = repository / "snapshots" / ("0" * 40)
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    arguments = {"init_values": 0.3, "img_size": 96, "num_classes": 0}
    model = timm.create_model("test_vit", **arguments).eval()
    safetensors.torch.save_file(model.state_dict(), snapshot / "model.safetensors")
    config = {"architecture": "test_vit", "model_args": arguments, "pretrained_cfg": {}}
    settings = {"backbone": "hf-hub:lab/slides", "size": 96}

    (snapshot / "config.json").write_text(json.dumps(config))
    with pytest.raises(pipeline.PipelineError, match="does not say how to normalise"):
        embed(None, **settings)
    config["pretrained_cfg"] = {"mean": [0.7, 0.6, 0.7], "std": [0.2, 0.3, 0.1]}
    (snapshot / "config.json").write_text(json.dumps(config))
    views, pixels = stored_and_input(embed(None, **settings), **config["pretrained_cfg"])
    assert cosine(views.tokens, model.forward_features(pixels)[:, 1:]) > 0.999

    cache = pipeline.embed(tiny_photos, **settings, probes=0)
    run = pipeline.fit_head(cache, head="linear", epochs=20)
    (snapshot / "config.json").unlink()  # The run holds all that it said.
    assert pipeline.Classifier.load(run).predict(tiny.draw_photo("red", 500)).label == "red"
    shutil.rmtree(repository)
    with pytest.raises(pipeline.PipelineError, match=r"Cannot download model\.safetensors"):
        pipeline.Classifier.load(run)
