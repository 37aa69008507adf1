"""The parts of llama.cpp that the engine needs, on llama-cpp-python's low-level bindings."""

import ctypes
import os
import weakref
from collections import deque
from collections.abc import Container, Sequence
from pathlib import Path
from unittest.mock import patch

import numpy as np

from juece_server.engines.gguf.pages import NewBuffers
from juece_server.engines.interface import Outputs, Segment
from juece_server.model.errors import LoadError
from juece_server.model.reads import Floats

# Its threads meet after every operation. By default they would spin for milliseconds, on a core that the one
# they wait for could use. OpenMP reads this as it loads.
with patch.dict(os.environ, GOMP_SPINCOUNT="300"):
    import llama_cpp

_PASS_TOKENS = 640  # sizes the work buffers; llama.cpp cuts a larger call into several passes
_MOST_PADDING = 12  # tokens; a call that reads logits costs more than these
_ERROR = 4  # GGML_LOG_LEVEL_ERROR
_errors: deque[str] = deque(maxlen=64)


def _keep_errors(level: int, text: bytes, _: object) -> None:
    if level == _ERROR:
        _errors.append(" ".join(text.decode(errors="replace").split()))


def _cause() -> str:
    """The first error logged. Those after it only say that each caller failed in turn."""
    cause = _errors[0] if _errors else "llama.cpp gave no reason"
    _errors.clear()
    return cause


_log = llama_cpp.llama_log_callback(_keep_errors)  # llama.cpp holds no reference of its own
llama_cpp.llama_log_set(_log, ctypes.c_void_p())
llama_cpp.llama_backend_init()


def has_gpu() -> bool:
    return bool(llama_cpp.llama_supports_gpu_offload())


class Model:
    """A file's weights, on the CPU or wholly on one GPU."""

    def __init__(self, path: Path, gpu: int | None) -> None:
        params = llama_cpp.llama_model_default_params()
        # Read, not mapped: the file may be overwritten while this model still serves.
        params.load_mode, params.lazy_mode = llama_cpp.LLAMA_LOAD_MODE_NONE, llama_cpp.LLAMA_LAZY_MODE_OFF
        params.split_mode = llama_cpp.LLAMA_SPLIT_MODE_NONE
        params.n_gpu_layers, params.main_gpu = (0, -1) if gpu is None else (-1, gpu)
        buffers = NewBuffers()

        def on_progress(share: float, _: object) -> bool:
            if not share:  # there is room for the weights, and none is read yet
                buffers.advise()
            return True

        params.progress_callback = llama_cpp.llama_progress_callback(on_progress)
        _errors.clear()
        pointer = llama_cpp.llama_model_load_from_file(bytes(path), params)
        if not pointer:
            raise LoadError(f"{path} cannot be loaded: {_cause()}")
        weakref.finalize(self, llama_cpp.llama_model_free, pointer).atexit = False
        self.pointer = pointer
        self.gpu = gpu
        self.recurrent = llama_cpp.llama_model_is_hybrid(pointer) or llama_cpp.llama_model_is_recurrent(
            pointer
        )
        self.width: int = llama_cpp.llama_model_n_embd(pointer)
        name = ctypes.create_string_buffer(64)
        llama_cpp.llama_model_meta_val_str(pointer, b"general.architecture", name, len(name))
        self.architecture = name.value.decode()
        kind = llama_cpp.llama_ftype_name(llama_cpp.llama_model_ftype(pointer)) or b"unknown"
        self.file_type = kind.decode().removeprefix("(guessed) ").removeprefix("all ")

    def spell(self, token: int) -> str:
        """A token's text, or nothing if the file does not have it."""
        vocabulary = llama_cpp.llama_model_get_vocab(self.pointer)
        if not vocabulary or not llama_cpp.llama_vocab_type(vocabulary):
            return ""
        if token >= llama_cpp.llama_vocab_n_tokens(vocabulary):
            return ""
        return str(llama_cpp.llama_vocab_get_text(vocabulary, token).decode(errors="replace"))


class Context:
    """Numbered sequences over one pool of cells. A cell holds a token's keys and values; copies share it."""

    def __init__(
        self, model: Model, letters: Sequence[int], threads: int, cells: int, sequences: int, batch: int
    ) -> None:
        self._model, self._letters = model, list(letters)
        # Qwen3.5 can hand over hidden states without running the output layer on every token.
        self._cheap_hidden = model.architecture == "qwen35"
        params = llama_cpp.llama_context_default_params()
        params.n_ctx, params.n_seq_max, params.kv_unified = cells, sequences, True
        params.n_batch, params.n_ubatch = batch, min(batch, _PASS_TOKENS)
        params.n_threads = params.n_threads_batch = threads
        params.pooling_type = llama_cpp.LLAMA_POOLING_TYPE_NONE
        if self._cheap_hidden:
            params.n_outputs_max = sequences
        buffers, pointer = NewBuffers(), llama_cpp.llama_init_from_model(model.pointer, params)
        buffers.advise()
        if not pointer:
            raise LoadError(f"llama.cpp cannot make room for {cells:,} tokens: {_cause()}")
        self._pointer = pointer
        memory = llama_cpp.llama_get_memory(pointer)
        self._batch = llama_cpp.llama_batch_init(batch, 0, 1)
        weakref.finalize(self, _free, pointer, self._batch, model).atexit = False
        if not memory:
            raise LoadError(f"a {model.architecture} model is not a causal language model")
        self._memory = memory

    def copy(self, source: int, target: int) -> None:
        """Always the whole sequence: a recurrent state cannot be rewound to a part of it."""
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def erase(self, sequence: int) -> None:
        llama_cpp.llama_memory_seq_rm(self._memory, sequence, -1, -1)

    def size(self, sequence: int) -> int:
        """The bytes of a sequence's snapshot."""
        return int(llama_cpp.llama_state_seq_get_size(self._pointer, sequence))

    def report_hidden(self, wanted: bool) -> None:
        """Hidden states make the last layer run on every token, so they are on only while somebody asks."""
        if self._cheap_hidden:
            llama_cpp.llama_set_embeddings_nextn(self._pointer, wanted, False)
        else:
            llama_cpp.llama_set_embeddings(self._pointer, wanted)

    def decode(
        self, work: Sequence[tuple[int, Segment]], outputs: Outputs, ends: Container[int] = ()
    ) -> None:
        """Append each segment to its sequence, and add what it asks for to `outputs`.

        Nothing continues from the handles in `ends`, so those may be padded.
        """
        if not self._model.recurrent or self._model.gpu is not None:
            if work:
                self._call(work, outputs)
            return
        # llama.cpp slices recurrent sequences into passes of equal length. On a CPU the slivers left over
        # cost more than a call for each length.
        calls: dict[int, list[tuple[int, Segment]]] = {}
        for sequence, segment in sorted(work, key=lambda one: -len(one[1].tokens)):
            length, room = len(segment.tokens), _MOST_PADDING * (segment.handle in ends)
            padded = next((other for other in calls if other <= length + room), length)
            calls.setdefault(padded, []).append((sequence, segment))
        for length, call in calls.items():
            self._call(call, outputs, length)

    def _call(self, work: Sequence[tuple[int, Segment]], outputs: Outputs, length: int = 0) -> None:
        """Shorter segments than `length` are padded to it."""
        batch, row, rows = self._batch, 0, []
        for sequence, segment in work:
            rows.append(range(row, row + len(segment.tokens)))
            padding = (0,) * (length - len(segment.tokens))
            for position, token in enumerate(segment.tokens + padding, segment.start):
                batch.token[row], batch.pos[row], batch.logits[row] = token, position, False
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
                row += 1
            batch.logits[rows[-1][-1]] = segment.logits
        batch.n_tokens = row

        status = llama_cpp.llama_decode(self._pointer, batch)
        if status in (1, -2):  # no free cell, or an allocation failed
            raise MemoryError(f"llama.cpp ran out of memory: {_cause()}")
        if status:
            raise RuntimeError(f"llama.cpp failed with status {status}: {_cause()}")
        for (_, segment), span in zip(work, rows, strict=True):
            if segment.logits:
                logits = llama_cpp.llama_get_logits_ith(self._pointer, span[-1])
                outputs.logits[segment.handle] = np.array([logits[n] for n in self._letters], np.float32)
            if segment.hidden:
                outputs.hidden[segment.handle] = self._hidden(span)

    def _hidden(self, rows: range) -> Floats:
        read = llama_cpp.llama_get_embeddings_nextn if self._cheap_hidden else llama_cpp.llama_get_embeddings
        table = np.ctypeslib.as_array(read(self._pointer), (rows.stop, self._model.width))
        return np.array(table[rows.start :], np.float32)


def _free(context: llama_cpp.llama_context_p, batch: llama_cpp.llama_batch, _model: Model) -> None:
    """Takes the model only so that it outlives its context."""
    llama_cpp.llama_free(context)
    llama_cpp.llama_batch_free(batch)
