"""Loads the embedding model of a semantic index, from `langgraph.json` or from a graph's `InMemoryStore`."""

import contextlib
import functools
import inspect
import math
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from langchain_core.embeddings import Embeddings
from langgraph.store.base import BaseStore, ensure_embeddings, get_text_at_path
from langgraph.store.memory import InMemoryStore

from recibo.langchain._project_config import PROJECT_CONFIG_FILE, normalize_path_separators
from recibo_contracts.errors import InvalidPayload, SetupError, describe_error
from recibo_contracts.ids import hash_parts
from recibo_platform.config.project_storage import StoreIndexSettings
from recibo_platform.config.user_imports import import_object
from recibo_platform.database.item_embeddings import Vector, is_encryption_enabled

_WHOLE_VALUE_PATH = "$"
_MODEL_ATTRIBUTES = ("model", "model_name", "model_id", "deployment", "dimensions")
_SETTING_DESCRIPTION = f"`store.index.embed` in {PROJECT_CONFIG_FILE}"
_models_by_store: weakref.WeakKeyDictionary[InMemoryStore, EmbeddingModel] = weakref.WeakKeyDictionary()


class EmbeddingModel:
    """Converts queries and items to vectors. `embed` is any value of LangGraph's `IndexConfig["embed"]`."""

    def __init__(self, embed: Any, embeddings: Embeddings, dims: int | None, fields: Sequence[str] | None) -> None:
        self.embeddings = embeddings
        self.fields = list(fields or [_WHOLE_VALUE_PATH])
        self._dims = dims
        self._identity = _describe_embedder(embed), str(dims), *self.fields

    @property
    def index_id(self) -> str:
        """Changes with the model, the fields and the storage format, so that unlike vectors are never compared."""
        return hash_parts(str(is_encryption_enabled()), *self._identity)[:20]

    def extract_texts(self, value: Mapping[str, Any], item_fields: Sequence[str] | None) -> list[str]:
        """Return the distinct texts to embed for `value`. `item_fields` replaces the index's fields, unless None."""
        paths = self.fields if item_fields is None else item_fields
        return list(dict.fromkeys(text for path in paths for text in get_text_at_path(value, path) if text))

    async def embed_query(self, query: str) -> Vector:
        return self._validate_vector(await self.embeddings.aembed_query(query))

    async def embed_texts(self, texts: list[str]) -> dict[str, Vector]:
        vectors = await self.embeddings.aembed_documents(texts) if texts else []
        return dict(zip(texts, map(self._validate_vector, vectors), strict=True))

    def _validate_vector(self, values: Iterable[float]) -> Vector:
        vector = list(map(float, values))
        if self._dims is not None and len(vector) != self._dims:
            raise InvalidPayload(
                f"The Store's `embed` returned a vector of {len(vector)} dimensions, but `dims` is {self._dims}."
            )
        if not all(map(math.isfinite, vector)):
            raise InvalidPayload("The Store's `embed` returned a vector with a NaN or an infinite value.")
        return vector


def is_import_path(workspace_file: Path, embed: str) -> bool:
    """Return whether `embed` names a Python object, as opposed to `provider:model`."""
    source, separator, _ = normalize_path_separators(embed).partition(":")
    return bool(separator) and ("." in source or (workspace_file.parent / f"{source}.py").is_file())


def load_project_model(workspace_file: Path, settings: StoreIndexSettings) -> EmbeddingModel:
    """Return the model that `store.index` configures, or raise `SetupError`."""
    embed: Any = settings.embed
    if is_import_path(workspace_file, embed):
        import_path = normalize_path_separators(embed)
        if import_path.count(":") != 1:
            raise SetupError(f"{_SETTING_DESCRIPTION} must be './file.py:name' or 'provider:model', not {embed!r}.")
        embed = import_object(workspace_file, import_path, _SETTING_DESCRIPTION)
    if inspect.isclass(embed) or not (callable(embed) or isinstance(embed, str | Embeddings)):
        raise SetupError(
            f"{_SETTING_DESCRIPTION}, {settings.embed!r}, is a {type(embed).__name__}. "
            "It must be a function from texts to vectors, or an Embeddings instance."
        )
    try:
        return EmbeddingModel(embed, ensure_embeddings(embed), settings.dims, settings.fields)
    except Exception as error:
        raise SetupError(f"Can't load {settings.embed!r}, {_SETTING_DESCRIPTION}: {describe_error(error)}") from None


def get_graph_model(store: BaseStore | None) -> EmbeddingModel | None:
    """Return the model of the store that a graph was compiled with, if that is an indexed `InMemoryStore`."""
    if not (isinstance(store, InMemoryStore) and store.index_config and store.embeddings):
        return None
    if store not in _models_by_store:
        config = store.index_config
        _models_by_store[store] = EmbeddingModel(
            config["embed"], store.embeddings, config.get("dims"), config.get("fields")
        )
    return _models_by_store[store]


def _describe_embedder(embed: Any) -> str:
    """Return text that is equal in every process for the same model, and that differs between models."""
    if isinstance(embed, str):
        return embed
    if isinstance(embed, functools.partial):
        arguments = [value for value in (*embed.args, *embed.keywords.values()) if isinstance(value, str | int)]
        return repr((_describe_embedder(embed.func), arguments))
    if inspect.ismethod(embed):
        return _describe_embedder(embed.__self__)
    if inspect.isfunction(embed):
        with contextlib.suppress(OSError):
            return repr((embed.__module__, inspect.getsource(embed)))
        return repr((embed.__module__, embed.__qualname__))
    attributes = [value for name in _MODEL_ATTRIBUTES if isinstance(value := getattr(embed, name, None), str | int)]
    return repr((type(embed).__qualname__, attributes))
