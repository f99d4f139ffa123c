import pytest
import safetensors.torch
import torch

from pipeline import PipelineError
from stages.backbones.backbone import Backbone
from tests import tiny


def test_weights_that_lack_a_layer_are_refused(tiny_settings):
    state = safetensors.torch.load_file(tiny_settings["weights"])
    del state["blocks.3.attn.qkv.weight"]
    encoding = tiny.encoding()
    with pytest.raises(PipelineError, match=r"lack blocks\.3"):
        Backbone(encoding, safetensors.torch.save(state), torch.device("cpu"))
