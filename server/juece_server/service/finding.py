"""Finding models' files in the front, and settling which of them share weights in the workers."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import xxhash

from juece_server.engines.interface import EngineOptions
from juece_server.engines.loading import Setup, bare, check_loadable
from juece_server.model.checkpoint import Checkpoint, file_ids
from juece_server.model.errors import load_errors
from juece_server.model.families import family_of
from juece_server.model.family import Family
from juece_server.model.opening import open_checkpoint
from juece_server.model.reads import Encoder, Pointer
from juece_server.workers.placement import Division
from juece_server.workers.source import Source


class Found(NamedTuple):
    source: Source
    family: Family
    setup: Setup  # as if it had the worker to itself
    base: str  # equal for models that could share their weights
    version: str  # changes whenever its answers may


def find(source: Source, old: Checkpoint | None = None) -> Found:
    def check(without_weights: Checkpoint) -> None:
        family_of(without_weights)
        check_loadable(without_weights, source.engine)

    with load_errors(source.model):
        checkpoint = open_checkpoint(source.model, source.adapter, source.revision, check)
        if old:
            checkpoint.check_succeeds(old)
        stamp, files, family = checkpoint.stamp(), file_ids(checkpoint.files), family_of(checkpoint)
        options, network = EngineOptions(source.engine, precision=source.precision), family.network
        kind = network if isinstance(network, Encoder | Pointer) else None  # letters may differ
        base = _hash(
            file_ids(checkpoint.weights), checkpoint.config, kind, bare(checkpoint).max_length, options
        )
        key = _hash(base, files, network, checkpoint.max_length, checkpoint.decision.extraction)
        tokenizer = file_ids([checkpoint.tokenizer_folder / "tokenizer.json"])
        version = _hash(key, source, checkpoint.name, checkpoint.decision, family.identity, tokenizer)
        return Found(source, family, Setup(key, None, checkpoint, stamp, network, options), base, version)


class Sharing:
    """For the models that will be served together."""

    def __init__(self, models: Iterable[Found], loaded: Iterable[str] = ()) -> None:
        """`loaded` has the keys that the workers hold."""
        self._loaded = set(loaded)
        distinct = {model.setup.key: model for model in models}.values()
        self._on_base = Counter(model.base for model in distinct if model.source.shared is not False)
        setups = [self.setup(model) for model in distinct]
        self._caching = len({one.base or one.key for one in setups if not isinstance(one.network, Encoder)})

    def setup(self, model: Found) -> Setup:
        """A lone adapter is merged, which is faster. A loaded one keeps its form, and so its fingerprint."""
        wanted, alone = model.source.shared, model.setup
        shared = replace(alone, key=f"{alone.key} on {model.base}", base=model.base)
        if wanted is None and alone.key not in self._loaded:
            wanted = shared.key in self._loaded or self._on_base[model.base] > 1
        return shared if wanted and not alone.checkpoint.is_gguf else alone

    def placed(self, model: Found, each: Division) -> Setup:
        setup = self.setup(model)
        reserves = each.on_gpu or setup.checkpoint.is_gguf  # the others take memory only as they need it
        cache = each.cache_bytes // (max(self._caching, 1) if reserves else 1)
        return replace(
            setup, options=replace(setup.options, device=each.device, threads=each.threads, cache_bytes=cache)
        )


def _hash(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(parts).encode())
