"""ComFe the paper's way, in stock PyTorch: the baseline of every speed figure.

A PIL loader on all cores makes two views of each photo, the backbone runs at every step (in float16
autocast on CUDA, and float32 elsewhere), and the head is made of `nn.TransformerDecoderLayer`s.
"""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms as T


class TwoViews(Dataset):
    def __init__(self, paths: list[Path], size: int) -> None:
        self.paths = paths
        self.crop = T.Compose([T.RandomResizedCrop(size, (0.5, 1)), T.RandomHorizontalFlip()])
        jitter = T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8)
        self.colour = T.Compose(
            [jitter, T.RandomGrayscale(0.2), T.ToTensor(), T.Normalize(0.45, 0.225)]
        )

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> Tensor:
        cropped = self.crop(Image.open(self.paths[index % len(self.paths)]).convert("RGB"))
        return torch.stack([self.colour(cropped), self.colour(cropped)])


class StockComFe(nn.Module):
    def __init__(self, n_classes: int, n_patches: int, width: int) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(2, 5, width))
        self.positions = nn.Parameter(0.02 * torch.randn(n_patches, width))
        layer = nn.TransformerDecoderLayer(width, 8, 2048, batch_first=True)
        self.decoder = nn.TransformerDecoder(layer, 2)
        linears = [nn.Linear(width, width) for _ in range(3)]
        self.project = nn.Sequential(
            nn.LayerNorm(width), linears[0], nn.ReLU(), linears[1], nn.ReLU(), linears[2]
        )
        self.prototypes = nn.Parameter(torch.randn(6 * n_classes, width))
        owners = (torch.arange(6 * n_classes) // 3).clamp_max(n_classes)
        self.register_buffer("phi", 0.9 * F.one_hot(owners) + 0.1 / (n_classes + 1))

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        depths = [self.queries[0].expand(len(tokens), -1, -1)]
        for layer in self.decoder.layers:
            depths.append(layer(depths[-1] + self.queries[1], tokens + self.positions))
        target = F.one_hot(labels, self.phi.shape[1]).float()
        target[:, -1] = 1
        patches, prototypes = F.normalize(tokens, dim=-1), F.normalize(self.prototypes, dim=-1)
        loss = torch.zeros((), device=tokens.device)
        for queries in depths:
            components = F.normalize(self.project(queries), dim=-1)
            similarity = patches @ components.mT / 0.1
            maps = similarity.softmax(-1)
            votes = (components @ prototypes.T / 0.02).softmax(-1) @ self.phi
            for scores in ((maps @ votes).amax(1), votes.amax(1)):
                loss += F.binary_cross_entropy(scores, target, reduction="sum") / len(tokens)
            loss -= similarity.logsumexp(-1).mean() + torch.mul(*maps.chunk(2)).sum(-1).log().mean()
            loss -= (components @ components.mT / 0.02).log_softmax(-1).diagonal(0, 1, 2).mean()
        return loss / len(depths)


def embedded(
    paths: list[Path], name: str, size: int, batch_size: int, device: torch.device
) -> Iterator[Tensor]:
    """Yield the patch tokens of `batch_size` first views and as many second views, without end."""
    backbone = timm.create_model(name, img_size=size).to(device).eval()
    on_cuda = device.type == "cuda"
    loader = DataLoader(
        TwoViews(paths, size), batch_size, num_workers=os.cpu_count(), pin_memory=on_cuda
    )
    for pairs in loader:
        with torch.no_grad(), torch.autocast(device.type, torch.float16, enabled=on_cuda):
            tokens = backbone.forward_features(pairs.to(device).transpose(0, 1).flatten(0, 1))
        yield tokens[:, backbone.num_prefix_tokens :].float()


def trained(batches: Iterator[Tensor], n_classes: int) -> Iterator[None]:
    """Take an optimiser step for each batch of tokens."""
    first = next(batches)
    head = StockComFe(n_classes, *first.shape[1:]).to(first.device)
    optimiser = torch.optim.AdamW(head.parameters(), 5e-4, weight_decay=0.05)
    labels = torch.arange(len(first), device=first.device) % n_classes
    for tokens in itertools.chain([first], batches):
        optimiser.zero_grad()
        head(tokens, labels).backward()
        nn.utils.clip_grad_norm_(head.parameters(), 0.01)
        optimiser.step()
        yield
