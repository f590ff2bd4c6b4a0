"""The files of a Hugging Face model, by name or from a folder. None of them is code."""

import json
from pathlib import Path
from typing import Any

from ensemblekit import UsageError, require


def model_file(model: str, name: str) -> Path:
    if (folder := Path(model).expanduser()).is_dir():
        if not (folder / name).is_file():
            raise UsageError(f"the model's folder {model} has no {name}.")
        return folder / name
    require("transformers", "huggingface_hub")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, name))
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(f"{model} is no folder, and its {name} cannot be downloaded: {reason}") from None


def model_settings(model: str, name: str) -> dict[str, Any]:
    path = model_file(model, name)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None
