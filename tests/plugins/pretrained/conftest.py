"""Tiny random encoders, saved by the transformers library as a published one is."""

import json

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "book", "very", "a", "it", "is", "好", "坏"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
TEXT = SIZES | {"intermediate_size": 24, "vocab_size": len(WORDS), "max_position_embeddings": 40, "pad_token_id": 0}
CONFIGS = {
    "dinov2": SIZES | {"image_size": 32, "patch_size": 4, "mlp_ratio": 2},
    "vit": SIZES | {"image_size": 32, "patch_size": 4, "intermediate_size": 24},
    "resnet": {"depths": [2, 1], "hidden_sizes": [256, 512], "layer_type": "bottleneck"},
    "bert": TEXT,
    "roberta": TEXT,
    "xlm-roberta": TEXT,
    "distilbert": {"dim": 16, "n_layers": 3, "n_heads": 2, "hidden_dim": 24, "vocab_size": len(WORDS)},
}


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """By family: its folder, and the library's own module."""
    tokenizer = Tokenizer(models.WordPiece({word: number for number, word in enumerate(WORDS)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    made = {}
    for family, sizes in CONFIGS.items():
        folder, config = tmp_path_factory.mktemp(family), transformers.AutoConfig.for_model(family, **sizes)
        with_head = transformers.AutoModelForImageClassification if "vocab_size" not in sizes else None
        torch.manual_seed(0)
        model = (with_head or transformers.AutoModelForSequenceClassification).from_config(config).eval()
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point() and "convolution" not in name:
                tensor.add_(0.2 * torch.randn_like(tensor).clamp(-2, 2))
        (model.base_model if family in ("dinov2", "bert") else model).save_pretrained(folder)
        tokenizer.save(str(folder / "tokenizer.json"))
        pixels = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
        (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
        made[family] = folder, model.base_model
    return made
