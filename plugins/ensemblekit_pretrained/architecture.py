"""What it takes to build an encoder again. It is saved with a model, which so loads with no network."""

from collections.abc import Collection

from ensemblekit import Count, Index, Positive, UsageError, component
from ensemblekit_pretrained.hub import model_settings

IMAGE_FAMILIES = ("dinov2", "vit")
TEXT_FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta")


@component
class Architecture:
    """The sizes of a transformer encoder.

    family: its `model_type`.
    hidden: the width inside a block's perceptron.
    patch: the side of an image's patches.
    words, positions: how many tokens there are, and how many a text may have.
    first_position: the row of its position embeddings that a text starts at.
    """

    family: str
    depth: Count
    width: Count
    heads: Count
    hidden: Count
    epsilon: Positive
    patch: Index = 0
    words: Index = 0
    positions: Index = 0
    first_position: Index = 0


def read_architecture(model: str, families: Collection[str]) -> Architecture:
    config = model_settings(model, "config.json")
    if (family := config.get("model_type")) not in families:
        raise UsageError(f"{model} is a model of the type {family!r}. Allowed here: {', '.join(families)}.")
    usual = {"hidden_act": "gelu", "activation": "gelu", "position_embedding_type": "absolute", "qkv_bias": True}
    for key, value in (usual | {"use_swiglu_ffn": False, "is_decoder": False, "num_channels": 3}).items():
        if config.get(key, value) != value:
            raise UsageError(f"{model} has {key} = {config[key]!r}, and only {value!r} is supported.")

    if family == "distilbert":
        names = {"num_hidden_layers": "n_layers", "hidden_size": "dim", "num_attention_heads": "n_heads"}
        config |= {name: config.get(own) for name, own in (names | {"intermediate_size": "hidden_dim"}).items()}
    try:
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
    except KeyError as error:
        raise UsageError(f"the config.json of {model} has no {error}.") from None
