"""What it takes to build an encoder again. It is saved with a model, which so loads with no network."""

from collections.abc import Collection
from typing import Any

from ensemblekit import Count, Index, Positive, UsageError, component
from ensemblekit_pretrained.hub import model_settings

RESNET_FAMILIES = ("resnet", "timm")
IMAGE_FAMILIES = ("dinov2", "vit", *RESNET_FAMILIES)
TEXT_FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta")

_SUPPORTED = {
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "qkv_bias": True,
    "use_swiglu_ffn": False,
    "is_decoder": False,
    "num_channels": 3,
    "embedding_size": 64,
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}
_TIMM_RESNETS = {
    "resnet18": ((2, 2, 2, 2), 512),
    "resnet34": ((3, 4, 6, 3), 512),
    "resnet50": ((3, 4, 6, 3), 2048),
    "resnet101": ((3, 4, 23, 3), 2048),
}
_DISTILBERT_KEYS = {
    "num_hidden_layers": "n_layers",
    "hidden_size": "dim",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
}


@component
class Architecture:
    """The sizes of an encoder.

    family: its `model_type`, or "timm" for a ResNet of that library.
    depth, width: how many blocks it has, and how many features the last gives.
    stages: how many blocks each stage of a ResNet has.
    hidden: the width inside a block's perceptron.
    patch: the side of an image's patches.
    words, positions: how many tokens there are, and how many a text may have.
    first_position: the row of its position embeddings that a text starts at.
    """

    family: str
    depth: Count
    width: Count
    stages: tuple[Count, ...] = ()
    heads: Count = 1
    hidden: Index = 0
    epsilon: Positive = 1e-12
    patch: Index = 0
    words: Index = 0
    positions: Index = 0
    first_position: Index = 0


def read_architecture(model: str, families: Collection[str]) -> Architecture:
    config = model_settings(model, "config.json")
    family: Any = "timm" if config.get("architecture") in _TIMM_RESNETS else config.get("model_type")
    if family not in families:
        allowed = ", ".join(own.replace("timm", f"timm's {', '.join(_TIMM_RESNETS)}") for own in families)
        raise UsageError(
            f"{model} is a model of the type {family or config.get('architecture')!r}. Allowed here: {allowed}."
        )
    for key, value in (_SUPPORTED | {"hidden_act": "relu" if family == "resnet" else "gelu"}).items():
        if config.get(key, value) != value:
            raise UsageError(f"{model} has {key} = {config[key]!r}, and only {value!r} is supported.")
    try:
        return _resnet(family, config) if family in RESNET_FAMILIES else _transformer(family, config)
    except KeyError as error:
        raise UsageError(f"the config.json of {model} has no {error}.") from None


def _resnet(family: str, config: dict[str, Any]) -> Architecture:
    if family == "timm":
        stages, width = _TIMM_RESNETS[config["architecture"]]
    else:
        stages, width = config["depths"], config["hidden_sizes"][-1]
    return Architecture(family=family, depth=sum(stages), width=width, stages=tuple(stages))


def _transformer(family: str, config: dict[str, Any]) -> Architecture:
    if family == "distilbert":
        config = config | {name: config[own] for name, own in _DISTILBERT_KEYS.items()}
    width = config["hidden_size"]
    first_position = config["pad_token_id"] + 1 if "roberta" in family else 0
    return Architecture(
        family=family,
        depth=config["num_hidden_layers"],
        width=width,
        heads=config["num_attention_heads"],
        hidden=int(width * config["mlp_ratio"]) if family == "dinov2" else config["intermediate_size"],
        epsilon=config.get("layer_norm_eps", 1e-12),
        patch=config.get("patch_size", 0),
        words=config.get("vocab_size", 0),
        positions=config.get("max_position_embeddings", 0) - first_position,
        first_position=first_position,
    )
