"""The noised image that the prior sees under the baseline `vcd`."""

from dataclasses import replace
from typing import Any

import torch
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor.layers.fusion.mm_input_norm import build_mm_input_norm
from vllm.multimodal.inputs import MultiModalFeatureSpec, MultiModalKwargsItem

from nolan_vllm.errors import Refusal

# The share of the signal's variance that is left at step 500 of VCD's diffusion schedule.
SIGNAL = float((1 - (torch.linspace(-6, 6, 1000).sigmoid() * (0.005 - 1e-5) + 1e-5)).cumprod(0)[500])


class Noise:
    def __init__(self, config: VllmConfig) -> None:
        with set_current_vllm_config(config):
            self.norm: Any = build_mm_input_norm(config.model_config)

    def added_to(self, image: MultiModalFeatureSpec, seed: int) -> MultiModalFeatureSpec:
        generator, data = torch.Generator().manual_seed(seed), MultiModalKwargsItem(image.data or {})
        if not (keys := [key for key in data if key.startswith("pixel_values") and torch.is_tensor(data[key].data)]):
            raise Refusal("nolan_mode", "vcd adds noise to pixels, and this input has none")
        for key in keys:
            data[key] = replace(data[key], data=self._noised(data[key].data, generator))
        # The encoder's cache and the prefix cache both go by these names, so neither confuses the two images.
        name = f"{image.identifier}:noise:{seed}"
        return replace(image, data=data, identifier=name, mm_hash=name)

    def _noised(self, pixels: Any, generator: torch.Generator) -> torch.Tensor:
        noise = torch.randn(pixels.shape, generator=generator) * (1 - SIGNAL) ** 0.5
        if pixels.dtype != torch.uint8:
            return (SIGNAL**0.5 * pixels + noise).to(pixels.dtype)
        if self.norm.input_dtype != torch.uint8:
            raise Refusal("nolan_mode", "vcd needs this model's image mean and deviation in preprocessor_config.json")
        # This model normalises on the device, and the noise belongs to normalised pixels: go there and back.
        weight, bias = self.norm.weight[:, None], self.norm.bias[:, None]
        # Either a row a patch, or images whose last two axes are height and width.
        by_channel = (len(pixels), 3, -1) if pixels.ndim == 2 else (-1, 3, pixels.shape[-2:].numel())
        normalised = SIGNAL**0.5 * (pixels.reshape(by_channel) * weight + bias) + noise.view(by_channel)
        return ((normalised - bias) / weight).view(pixels.shape)
