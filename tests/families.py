"""A small network of each family, with random weights, saved as transformers publishes it."""

import json
from pathlib import Path

import torch
import transformers as hf

SIDE = 64
TOKENS = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
TOKENS |= {"image_size": SIDE, "intermediate_size": 32, "initializer_range": 0.2}
MOBILE = {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7, "initializer_range": 0.3}
EFFICIENT = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}
STAGES = {"depths": [1, 1], "hidden_sizes": [8, 16]}
# The names of its model and its processor, and its settings.
FAMILIES = {
    "vit": ("ViT", "ViT", TOKENS),
    "deit": ("DeiT", "DeiT", TOKENS),
    "beit": ("Beit", "Beit", TOKENS),
    "dinov2": ("Dinov2", "Bit", TOKENS),
    "clip": ("CLIPVision", "CLIP", TOKENS),
    "siglip": ("SiglipVision", "Siglip", TOKENS),
    "mae": ("ViTMAE", "ViT", TOKENS),
    "swin": ("Swin", "ViT", {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2]}),
    "resnet": ("ResNet", "ConvNext", STAGES | {"embedding_size": 8}),
    "convnext": ("ConvNext", "ConvNext", STAGES | {"num_stages": 2}),
    "mobilevit": ("MobileViT", "MobileViT", MOBILE),
    "efficientnet": ("EfficientNet", "EfficientNet", EFFICIENT),
}


def publish(family, folder, layers=1):
    model, processor, settings = FAMILIES[family]
    if settings is TOKENS:
        settings = TOKENS | {"num_hidden_layers": layers}
    torch.manual_seed(0)
    network = getattr(hf, f"{model}Model")(getattr(hf, f"{model}Config")(**settings)).eval()
    network.save_pretrained(folder)
    processor = getattr(hf, f"{processor}ImageProcessor")()
    if family == "siglip":  # as a whole processor is saved
        nested = {"image_processor": json.loads(processor.to_json_string())}
        Path(folder, "processor_config.json").write_text(json.dumps(nested))
    else:
        processor.save_pretrained(folder)
    return network, processor
