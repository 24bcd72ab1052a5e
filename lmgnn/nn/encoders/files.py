"""The files of an encoder, fetched once on the driver for workers on other machines."""

import json
from pathlib import Path

import numpy as np

from lmgnn.config import EncoderConfig
from lmgnn.io.sharded import Array
from lmgnn.nn.encoders.encoder import Encoder
from lmgnn.nn.encoders.esm import is_checkpoint
from lmgnn.nn.encoders.pretrained import model_file

OTHER_WEIGHTS = {
    ".onnx",
    ".h5",
    ".msgpack",
    ".ot",
    ".gguf",
    ".pt",
    ".pth",
}  # for other runtimes, or a trainer


def model_files(config: EncoderConfig) -> dict[str, Array]:
    """Return the bytes of each file that loading the encoder needs, by its path in the model's folder."""
    Encoder(config)  # fetches just those files, and refuses a bad model under its own name
    if is_checkpoint(name := str(config.name)):
        return {Path(name).name: np.fromfile(name, np.uint8)}
    settings = model_file(config, "config.json")
    assert settings is not None
    folder = settings.parent
    skipped = OTHER_WEIGHTS | ({".bin"} if any(folder.glob("model*.safetensors")) else set())
    files = [each for each in folder.iterdir() if each.suffix not in skipped]
    for module in (
        json.loads((folder / "modules.json").read_bytes()) if (folder / "modules.json").exists() else []
    ):
        files += list((folder / module["path"]).glob("*")) if module["path"] else []
    inside = [each for each in files if each.is_file() and ".." not in each.relative_to(folder).parts]
    return {str(each.relative_to(folder)): np.fromfile(each, np.uint8) for each in inside}
