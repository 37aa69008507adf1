import itertools
import json
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from juece_server.engines.interface import EngineOptions, Plan, Segment
from juece_server.engines.loading import load_engine
from juece_server.model.config import DecisionConfig
from juece_server.model.errors import LoadError
from juece_server.model.opening import open_checkpoint

llama_cpp = pytest.importorskip("llama_cpp")

GOLDEN = Path(__file__).parent.parent / "golden"
TINY = GOLDEN / "tiny-gguf"
FILE = "tiny-F32.gguf"
LETTERS = list(map(Tokenizer.from_file(str(TINY / "tokenizer.json")).token_to_id, ascii_uppercase))
TOLERANCE = 1e-2  # of logits, with 16-bit keys and values
handles = itertools.count()


def load(folder, letters=LETTERS, max_length=16384, **options):
    checkpoint = replace(open_checkpoint(folder), decision=DecisionConfig(max_length=max_length))
    return load_engine(checkpoint, letters, EngineOptions(**options))


def alone(engine, tokens):
    """The last token's logits and every token's hidden state, with nothing shared."""
    parent, hidden, step = None, [], engine.capacity.step_tokens
    for start in range(0, len(tokens), step):
        segment = Segment(next(handles), parent, start, tuple(tokens[start : start + step]), True, True, True)
        outputs = engine.run(Plan([segment], [] if parent is None else [parent]))()
        parent = segment.handle
        hidden.append(outputs.hidden[parent])
    engine.run(Plan([], [parent]))
    return outputs.logits[parent], np.concatenate(hidden)


def write_llama(folder):
    """A Llama with random weights, in the place of the tiny model and with its vocabulary."""
    shutil.copytree(TINY, folder)
    fields = gguf.GGUFReader(TINY / FILE).fields
    writer = gguf.GGUFWriter(folder / FILE, "llama")
    for name, field in fields.items():
        if name.startswith("tokenizer."):
            writer.add_key_value(name, field.contents(), field.types[0])
    writer.add_context_length(16384)
    writer.add_embedding_length(96)
    writer.add_block_count(2)
    writer.add_feed_forward_length(64)
    writer.add_head_count(3)
    writer.add_layer_norm_rms_eps(1e-6)
    shapes = {"token_embd": (len(fields["tokenizer.ggml.tokens"].data), 96), "output_norm": (96,)}
    for block in ("blk.0", "blk.1"):
        shapes |= {f"{block}.attn_{name}": (96, 96) for name in ("q", "k", "v", "output")}
        shapes |= {f"{block}.{name}_norm": (96,) for name in ("attn", "ffn")}
        shapes |= {f"{block}.ffn_gate": (64, 96), f"{block}.ffn_up": (64, 96), f"{block}.ffn_down": (96, 64)}
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", rng.normal(len(shape) == 1, 0.1, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder


@pytest.fixture(scope="module", params=["qwen35", "llama"])
def folder(request, tmp_path_factory):
    return TINY if request.param == "qwen35" else write_llama(tmp_path_factory.mktemp("gguf") / "llama")


@pytest.fixture(scope="module")
def reference(folder):
    return load(folder, cache_bytes=0, max_length=1024)


@pytest.fixture(scope="module")
def cramped(folder):
    """An engine with the least room that it ever has."""
    return load(folder, cache_bytes=0, max_length=256)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(TINY, tmp_path / "model")


def test_logits_match_the_golden_traces():
    engine = load(TINY, cache_bytes=0)
    assert (engine.name, engine.precision) == ("gguf", "F32")
    cases = (GOLDEN / "cases" / "decide.jsonl").read_bytes().splitlines()
    traces = [trace for case in cases for trace in json.loads(case)["expected"]["trace"].values()]
    assert traces
    for trace in traces:
        logits, _ = alone(engine, trace["token_ids"])
        np.testing.assert_allclose(logits[: len(trace["logits"])], trace["logits"], atol=TOLERANCE, rtol=0)


def test_hidden_states_are_what_the_output_layer_reads(folder, reference):
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(folder / FILE).tensors}
    tokens = list(range(100, 130))
    _, hidden = alone(reference, tokens)
    for length in (1, 7, 30):
        logits, _ = alone(reference, tokens[:length])
        np.testing.assert_allclose(
            tensors["token_embd.weight"][LETTERS] @ hidden[length - 1], logits, atol=TOLERANCE
        )


def random_plan(rng, capacity, lines, kept):
    """A plan that may fill the capacity. `lines` maps a handle to the segments that lead to it."""
    segments, room, hidden = [], capacity.step_tokens, rng.random() < 0.5
    for _ in range(rng.choice([capacity.step_segments, rng.randint(0, capacity.step_segments)])):
        parent = rng.choice([None, *sorted(kept), *(segment.handle for segment in segments)])
        start = sum(len(segment.tokens) for segment in lines[parent])
        length = min(rng.choice([1, 1, 2, 5, 20, 60, 90]), room, capacity.max_tokens - start)
        if length:
            tokens = tuple(rng.choices(range(1300), k=length))
            flags = rng.random() < 0.5, rng.random() < 0.4, hidden and rng.random() < 0.3
            segments.append(Segment(next(handles), parent, start, tokens, *flags))
            lines[segments[-1].handle] = [*lines[parent], segments[-1]]
            room -= length

    def held():
        return sum(len(segment.tokens) for segment in {s for handle in kept for s in lines[handle]})

    kept.update(segment.handle for segment in segments if segment.keep)
    free = [next(handles)]  # unknown to the engine
    while kept and (len(kept) > capacity.max_states or held() > capacity.max_tokens or rng.random() < 0.1):
        free.append(rng.choice(sorted(kept)))
        kept.remove(free[-1])
    return Plan(segments, free)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32))
def test_any_plans_within_the_capacity_equal_each_prompt_alone(cramped, reference, seed):
    rng, lines, kept = random.Random(seed), {None: []}, set()
    try:
        for _ in range(6):
            plan = random_plan(rng, cramped.capacity, lines, kept)
            outputs = cramped.run(plan)()
            assert outputs.logits.keys() == {segment.handle for segment in plan.segments if segment.logits}
            assert outputs.hidden.keys() == {segment.handle for segment in plan.segments if segment.hidden}
            for segment in (segment for segment in plan.segments if segment.logits or segment.hidden):
                logits, hidden = alone(reference, [t for part in lines[segment.handle] for t in part.tokens])
                if segment.logits:
                    np.testing.assert_allclose(outputs.logits[segment.handle], logits, atol=TOLERANCE, rtol=0)
                if segment.hidden:
                    got = outputs.hidden[segment.handle]
                    np.testing.assert_allclose(got, hidden[segment.start :], atol=TOLERANCE, rtol=0)
    finally:
        cramped.run(Plan([], list(kept)))


@pytest.mark.parametrize(
    ("length", "keep", "children", "calls", "later_calls"),
    [
        (100, False, 1, [103], None),  # a chain
        (4, False, 3, [21], None),  # cheaper to repeat than to copy
        (5, False, 3, [5, 9], None),
        (64, True, 1, [67], [64, 3, 3]),  # paid for only if it is used, and once
        (65, True, 1, [65, 3], [3, 3]),
    ],
)
def test_a_state_gets_its_own_call_only_if_that_pays(
    cramped, monkeypatch, length, keep, children, calls, later_calls
):
    sizes, decode = [], llama_cpp.llama_decode
    monkeypatch.setattr(
        llama_cpp, "llama_decode", lambda c, batch: sizes.append(batch.n_tokens) or decode(c, batch)
    )
    state = Segment(next(handles), None, 0, tuple(range(length)), keep)

    def question():
        return Segment(next(handles), state.handle, length, (1, 2, 3), logits=True)

    cramped.run(Plan([state, *(question() for _ in range(children))]))
    assert sizes == calls
    if keep:
        sizes.clear()
        cramped.run(Plan([question()]))
        cramped.run(Plan([question()], [state.handle]))
        assert sizes == later_calls


def test_ends_of_about_one_length_share_a_call(cramped, monkeypatch):
    lengths = {50: False, 45: False, 44: True, 30: False}  # whether it is kept, and so cannot be padded
    expected = [alone(cramped, range(length))[0] for length in lengths]
    sizes, decode = [], llama_cpp.llama_decode
    monkeypatch.setattr(
        llama_cpp, "llama_decode", lambda c, batch: sizes.append(batch.n_tokens) or decode(c, batch)
    )
    segments = [Segment(next(handles), None, 0, tuple(range(n)), keep, True) for n, keep in lengths.items()]
    logits = cramped.run(Plan(segments, [segments[2].handle]))().logits
    assert sizes == ([100, 44, 30] if cramped._context._model.recurrent else [169])
    np.testing.assert_allclose([logits[one.handle] for one in segments], expected, atol=TOLERANCE)


def test_running_out_of_cells_is_a_memory_error_and_leaves_the_engine_whole(cramped):
    before, _ = alone(cramped, range(256))
    segments = [Segment(next(handles), None, 0, tuple(range(512)), keep=True) for _ in range(6)]
    with pytest.raises(MemoryError):
        for segment in segments:
            cramped.run(Plan([segment]))
    cramped.run(Plan([], [segment.handle for segment in segments]))
    np.testing.assert_allclose(alone(cramped, range(256))[0], before, atol=1e-5)


def test_what_is_reserved_fits_the_budget_or_a_note_says_why(folder):
    engine = load(folder, cache_bytes=64 << 20)
    room = engine.capacity
    cells, sequences = room.max_tokens + room.step_tokens, room.max_states + room.step_segments
    assert 48 << 20 < cells * room.token_bytes + sequences * room.state_bytes <= 64 << 20
    assert not engine.notes
    assert "16,384 tokens" in load(folder, cache_bytes=1 << 20).notes[0]


def test_the_file_may_be_overwritten_while_it_is_served(copy):
    engine = load(copy, max_length=256)
    before, _ = alone(engine, range(20))
    (copy / FILE).write_bytes(bytes((copy / FILE).stat().st_size))
    np.testing.assert_array_equal(alone(engine, range(20))[0], before)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "corrupted or incomplete"),
        (lambda data: b"version https://git-lfs" + data, "magic"),
        (lambda data: b"", "magic"),
        (lambda data: data.replace(b"qwen35", b"qwen99"), "unknown model architecture"),
    ],
)
def test_a_damaged_file_gives_one_line_with_the_cause(copy, capfd, damage, cause):
    (copy / FILE).write_bytes(damage((copy / FILE).read_bytes()))
    with pytest.raises(LoadError, match=f"{FILE}.*{cause}") as error:
        load(copy)
    assert "\n" not in str(error.value)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "leave `precision` out"),
        ({"device": "tpu"}, "takes cpu, gpu or gpu:N"),
        ({"device": "cuda:99"}, "GPU|gpu"),
        ({"letters": [n + 1 for n in LETTERS]}, "is not the tokenizer of"),
        ({"letters": [n + 10**6 for n in LETTERS]}, "is not the tokenizer of"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(LoadError, match=message):
        load(TINY, **options)


def test_it_loads_silently_and_without_torch():
    code = (
        "import sys; from tests.engines.test_gguf import TINY, load; load(TINY, max_length=256); "
        "sys.exit(bool({'torch', 'transformers'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=GOLDEN.parent.parent, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
