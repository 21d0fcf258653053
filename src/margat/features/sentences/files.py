"""Finds a sentence model's files, pins them, and makes sure that loading them runs no code."""

import hashlib
import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from margat._progress import step
from margat.errors import MargatError

SUGGESTED = "all-MiniLM-L6-v2"
_READ = ("*.json", "*.txt", "*.model", "*.safetensors")  # no pickle is among them, and no code
_OTHER_RUNTIMES = ("onnx", "openvino")
_USUAL = (
    "README.md",
    "config.json",
    "config_sentence_transformers.json",
    "model.safetensors",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
_MODULES = ("Transformer", "Pooling", "Normalize", "Dense")


class Pin(NamedTuple):
    """What a run keeps of its model."""

    name: str  # on Hugging Face, or a folder's whole path
    revision: str | None  # None for a folder
    digest: str  # of the weights, the tokenizer and the settings
    prefix: str  # that each text is given


def _json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _modules(folder: Path) -> list[dict[str, Any]]:
    return json.loads((folder / "modules.json").read_bytes())


def _has_tokenizer(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in ("tokenizer.json", "vocab.*", "*.model"))


def _is_damaged(folder: Path) -> bool:
    """Whether a file that is there ends too soon."""
    try:
        for path in folder.rglob("*.json"):
            _json(path)
        for path in folder.rglob("*.safetensors"):
            safe_open(path, "numpy")
    except (ValueError, SafetensorError):
        return True
    return False


def _lacks_files(folder: Path) -> bool:
    """Without some of them a model still loads, and gives other vectors."""
    if not all((folder / name).exists() for name in _USUAL):
        return True
    parts = {"Pooling": ["config.json"], "Dense": ["config.json", "model.safetensors"]}
    needed = (
        folder / module["path"] / name
        for module in _modules(folder)
        for name in parts.get(module["type"].split(".")[-1], ())
    )
    return not all(path.exists() for path in needed)


def _downloaded(name: str, revision: str | None) -> Path:
    """The cache's copy if it looks whole. Else the hub is asked, and sends only what is missing."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    def fetch(**options: Any) -> Path:
        wanted, unwanted = [*_READ, "README.md"], [f"{each}/*" for each in _OTHER_RUNTIMES]
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=wanted, ignore_patterns=unwanted, **options)
        )

    try:
        with step(f"Fetching {name}"), disable_progress_bars():
            try:
                folder = fetch(local_files_only=True)
            except FileNotFoundError:  # it is not in the cache, or is known to be there in part
                folder = fetch()
            if _is_damaged(folder):
                return fetch(force_download=True)
            return fetch() if _lacks_files(folder) else folder
    except Exception as error:  # the client's errors, and those of its transport, share no other base
        raise MargatError(
            f"The text model {name!r} is no folder, is not whole in the cache, and can't be fetched from Hugging Face "
            f"({type(error).__name__}). Check its name and the network."
        ) from None


def _check_safe(folder: Path, name: str) -> None:
    if not (folder / "modules.json").exists():
        raise MargatError(f"{name}: has no modules.json, so it is no sentence model. Try {SUGGESTED}.")
    for module in _modules(folder):
        package, kind, place = module["type"].split(".")[0], module["type"].split(".")[-1], folder / module["path"]
        settings = _json(place / "config.json")
        is_known = str(settings.get("activation_function", "torch.nn.")).startswith("torch.nn.") or kind != "Dense"
        if package != "sentence_transformers" or kind not in _MODULES or "auto_map" in settings or not is_known:
            raise MargatError(f"{name}: needs code of its own, which margat never runs. Choose another text model.")
        if kind in ("Transformer", "Dense") and not any(place.glob("model*.safetensors")):
            raise MargatError(f"{name}: has no weights as safetensors, and margat loads no pickle. Choose another.")
        if kind == "Transformer" and not _has_tokenizer(place):
            raise MargatError(f"{name}: has no tokenizer. Fetch it again.")


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path.relative_to(folder) for pattern in _READ for path in folder.rglob(pattern)):
        if path.parts[0] not in _OTHER_RUNTIMES and not path.parts[0].startswith("."):
            with (folder / path).open("rb") as file:
                digest.update(path.as_posix().encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


def _prefix(folder: Path) -> str:
    """For a text that is a feature. The E5 models state theirs on their card alone."""
    settings = _json(folder / "config_sentence_transformers.json")
    prompts = settings.get("prompts") or {}
    for use in (settings.get("default_prompt_name"), "classification", "document", "passage"):
        if prompts.get(use):
            return prompts[use]
    card = (folder / "README.md").read_bytes() if (folder / "README.md").exists() else b""
    return "query: " if b'"query: "' in card and b'"passage: "' in card else ""


@cache
def _opened(name: str, revision: str | None) -> tuple[Path, str]:
    if find_spec("sentence_transformers") is None:
        raise MargatError("A text model needs more packages. Install them with: pip install 'margat[text]'")
    if Path(name).is_absolute() and not Path(name).is_dir():
        raise MargatError(f"{name}: the text model's folder is not here. Put it there, or name another.")
    folder = Path(name) if Path(name).is_absolute() else _downloaded(name, revision)
    try:
        _check_safe(folder, name)
    except (ValueError, LookupError, TypeError) as error:
        raise MargatError(f"{name}: the text model's files are damaged ({error!r}). Fetch it again.") from None
    return folder, _digest(folder)


def pinned(name: str) -> Pin:
    """`name` is a folder, a name on Hugging Face, or the last part of one of sentence-transformers' own."""
    path = Path(name).expanduser()
    if is_folder := path.is_dir() or path.is_absolute() or name.startswith("."):
        name = str(path.resolve())
    elif "/" not in name:
        name = f"sentence-transformers/{name}"
    folder, digest = _opened(name, None)
    return Pin(name, None if is_folder else folder.name, digest, _prefix(folder))


def folder_of(pin: Pin) -> Path:
    folder, digest = _opened(pin.name, pin.revision)
    if digest != pin.digest:
        raise MargatError(
            f"{pin.name}: its files are not those that the run was trained with. Restore them, or train again."
        )
    return folder
