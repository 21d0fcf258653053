"""Encodes each distinct text once."""

import hashlib
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from margat import kernels
from margat._progress import step
from margat.errors import MargatError
from margat.features.sentences.cache import kept_vectors
from margat.features.sentences.files import Pin, folder_of

_BATCH_TOKENS = 2048  # on a CPU, a larger batch falls out of its cache
_GPU_BATCH_TOKENS = 32_768
_CHUNK = 8192  # texts that are sorted by length together
_LETTERS_PER_TOKEN = 30  # at most: the rest of a long text is dropped unread
_KEYS_AT_ONCE = 900


def _product(layer: torch.nn.Linear, x: torch.Tensor) -> torch.Tensor:
    """By the layers' own product, which on some processors is far faster than PyTorch's."""
    return kernels.linear(x.flatten(0, -2), layer.weight, layer.bias).unflatten(0, x.shape[:-1])


@cache
def loaded(pin: Pin, device: str) -> Any:
    folder = folder_of(pin)
    with step(f"Loading {pin.name}"):
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging

        logging.disable_progress_bar()
        try:
            with torch.random.fork_rng(devices=[]):
                options = {"use_safetensors": True, "dtype": torch.float32}  # and not the width of the file
                model = SentenceTransformer(
                    str(folder), device=device, local_files_only=True, model_kwargs=options
                ).eval()
        except Exception as error:  # any of several libraries may be the one to object
            raise MargatError(f"{pin.name}: can't be loaded ({str(error)[:200]}). Fetch it again.") from None
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = partial(_product, layer)  # type: ignore[method-assign]
    return model


def encoded_batches(pin: Pin, texts: list[str], device: str) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Texts of about one length: their places, their vectors, and whether each was cut short."""
    model = loaded(pin, device)
    limit, budget = model.max_seq_length, _BATCH_TOKENS if model.device.type == "cpu" else _GPU_BATCH_TOKENS
    for start in range(0, len(texts), _CHUNK):
        chunk = [text[: _LETTERS_PER_TOKEN * limit] for text in texts[start : start + _CHUNK]]
        tokens = model.tokenizer([pin.prefix + text for text in chunk], truncation=True, max_length=limit + 1)
        lengths = np.array([len(each) for each in tokens["input_ids"]])
        waiting = np.argsort(-lengths, kind="stable")
        while len(waiting):
            batch, waiting = np.split(waiting, [max(1, budget // lengths[waiting[0]])])
            vectors = model.encode([chunk[place] for place in batch], prompt=pin.prefix, batch_size=len(batch))
            yield start + batch, vectors, lengths[batch] > limit


def vectors_of(pin: Pin, texts: list[str], device: str = "cpu") -> tuple[np.ndarray, np.ndarray]:
    """For at least one text, all distinct: their vectors, and whether each was cut short."""
    folder_of(pin)
    keys = [hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts]
    found: dict[bytes, tuple[bytes, bool]] = {}
    with kept_vectors(pin) as kept:
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            rows = kept.execute(f"SELECT * FROM vectors WHERE key IN ({','.join('?' * len(some))})", some)
            found |= {key: (vector, is_cut) for key, vector, is_cut in rows}
        new = [place for place, key in enumerate(keys) if key not in found]
        with step(f"Encoding {len(new):,} texts", len(new)) as progress:
            for places, vectors, are_cut in encoded_batches(pin, [texts[each] for each in new], device) if new else ():
                batch = {
                    keys[new[place]]: (vector.astype("<f2").tobytes(), bool(is_cut))
                    for place, vector, is_cut in zip(places, vectors, are_cut, strict=True)
                }
                with kept:
                    values = ((key, *each) for key, each in batch.items())
                    kept.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", values)
                found |= batch
                progress.done += len(batch)
    vectors = np.frombuffer(b"".join(found[key][0] for key in keys), "<f2").reshape(len(keys), -1)
    return vectors, np.array([found[key][1] for key in keys], bool)
