"""Frozen timm backbones, their weights, and the engines that run them."""
