"""Run an encoder in a peer, in a process of its own: a line of JSON in, a line out.

A script, because the peers' environment does not have Juece.

    python encoder.py export FOLDER nli|embedding OUTPUT < texts.json
    python encoder.py PEER PRECISION FOLDER nli|embedding EXPORTED THREADS

A line has texts and options: an NLI model's hypotheses, or what an embedding model compares with. The reply
has each text's best option, and the seconds taken. `single` sends the texts one at a time.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers

BATCH_TOKENS = 512


class Network(torch.nn.Module):
    """The entailment logits, or the mean of the hidden states."""

    def __init__(self, folder: str, nli: bool) -> None:
        super().__init__()
        auto = transformers.AutoModelForSequenceClassification if nli else transformers.AutoModel
        self.model, self.nli = auto.from_pretrained(folder, dtype=torch.float32).eval(), nli
        self.entailed = self.model.config.label2id.get("entailment")

    def forward(self, ids, mask):
        if not self.nli:
            return (self.model(ids, mask)[0] * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        if self.model.config.model_type != "bart":
            return self.model(ids, mask).logits[:, self.entailed]
        # Its own search for the last token does not export.
        states = self.model.model(ids, mask, use_cache=False)[0]
        last = (mask.sum(1) - 1)[:, None, None].expand(-1, 1, states.shape[2])
        return self.model.classification_head(states.gather(1, last)[:, 0])[:, self.entailed]


def batches(tokenizer, inputs, tokens=BATCH_TOKENS):
    """Inputs of like length together: their indexes, ids and mask."""
    rows = tokenizer(inputs).input_ids
    waiting = sorted(range(len(rows)), key=lambda n: -len(rows[n]))
    while waiting:
        width = len(rows[waiting[0]])
        size = max(tokens // width, 1)
        batch, waiting = waiting[:size], waiting[size:]
        ids = np.array([rows[n] + [tokenizer.pad_token_id] * (width - len(rows[n])) for n in batch])
        yield batch, ids, (np.arange(width) < [[len(rows[n])] for n in batch] * np.ones(1)).astype(np.int64)


def export_onnx(network: Network, tokenizer, output: Path, sample: list) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    axes, plain = {name: {0: "batch", 1: "length"} for name in ("ids", "mask")}, output / "plain.onnx"
    torch.onnx.export(
        network, _example(tokenizer, sample), plain, input_names=[*axes], dynamic_axes=axes, dynamo=False
    )
    kind = "bart" if network.model.config.model_type == "bart" else "bert"
    optimize_model(str(plain), kind, opt_level=0).save_model_to_file(str(output / "float32.onnx"))
    plain.unlink()
    quantize_dynamic(
        output / "float32.onnx", output / "int8.onnx", ["MatMul", "Attention"], per_channel=True,
        weight_type=QuantType.QInt8, extra_options={"DefaultTensorType": 1},
    )  # fmt: skip


def export_openvino(network: Network, tokenizer, output: Path, sample: list) -> None:
    import nncf
    import openvino

    model = openvino.convert_model(network, example_input=_example(tokenizer, sample))
    openvino.save_model(model, output / "auto.xml", compress_to_fp16=False)
    some = [{"ids": ids, "mask": mask} for _, ids, mask in batches(tokenizer, sample, 96)]
    model = nncf.quantize(
        model, nncf.Dataset(some), model_type=nncf.ModelType.TRANSFORMER, subset_size=len(some)
    )
    openvino.save_model(model, output / "int8.xml", compress_to_fp16=False)


def _example(tokenizer, sample: list) -> tuple:
    return tuple(map(torch.from_numpy, next(batches(tokenizer, sample[:3]))[1:]))


def onnx_runtime(precision, folder, nli, exported, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next peer
    session = onnxruntime.InferenceSession(exported / f"{precision}.onnx", options)
    return _batched(folder, lambda inputs, _: [session.run(None, one)[0] for one in inputs])


def open_vino(precision, folder, nli, exported, threads):
    """Its default is bfloat16 where the CPU has that. Many inputs run as a stream on each core."""
    import openvino

    core, path = openvino.Core(), exported / f"{precision}.xml"
    quick = core.compile_model(path, "CPU", {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads})
    wide = core.compile_model(path, "CPU", {"NUM_STREAMS": threads, "INFERENCE_NUM_THREADS": threads})
    request, queue = quick.create_infer_request(), openvino.AsyncInferQueue(wide)

    def forward(inputs, single):
        if single:
            return [request.infer(one)[0] for one in inputs]
        results = {}
        queue.set_callback(
            lambda done, number: results.update({number: done.get_output_tensor().data.copy()})
        )
        for number, one in enumerate(inputs):
            queue.start_async(one, number)
        queue.wait_all()
        return [results[number] for number in range(len(inputs))]

    return _batched(folder, forward)


def _batched(folder, forward):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def run(inputs, single):
        made = list(batches(tokenizer, inputs))
        results = np.concatenate(forward([{"ids": ids, "mask": mask} for _, ids, mask in made], single))
        return results[np.argsort([n for batch, *_ in made for n in batch])]

    return run


def library(precision, folder, nli, exported, threads):
    """transformers' pipeline, or sentence-transformers."""
    torch.set_num_threads(threads)
    if not nli:
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(folder, device="cpu", model_kwargs={"dtype": precision})
        return lambda texts, _: model.encode(texts, batch_size=32)
    pipeline = transformers.pipeline("text-classification", folder, device="cpu", dtype=precision)

    def run(pairs, _):
        order = np.argsort([len(text) + len(hypothesis) for text, hypothesis in pairs])
        inputs = [{"text": pairs[n][0], "text_pair": pairs[n][1]} for n in order]
        found = pipeline(inputs, batch_size=16, top_k=None, function_to_apply="none")
        scores = [next(one["score"] for one in labels if one["label"] == "entailment") for labels in found]
        return np.array(scores)[np.argsort(order)]

    return run


def serve(run, nli: bool) -> None:
    print("ready", flush=True)
    for line in sys.stdin:
        texts, options, single = json.loads(line)
        if not nli:  # as in Juece, the options' vectors are known already
            vectors = run(options, False)
            vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        best, started = [], time.perf_counter()
        for some in [[text] for text in texts] if single else [texts]:
            if nli:
                scores = run([(text, option) for text in some for option in options], single)
            else:
                scores = run(some, single) @ vectors.T
            best += scores.reshape(len(some), -1).argmax(1).tolist()
        print(json.dumps([best, time.perf_counter() - started]), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "export":
        folder, kind, output = sys.argv[2:]
        sample = [tuple(one) if kind == "nli" else one for one in json.load(sys.stdin)]
        loaded = Network(folder, kind == "nli"), transformers.AutoTokenizer.from_pretrained(folder)
        with torch.no_grad():
            for export in (export_onnx, export_openvino):
                export(*loaded, Path(output), sample)
    else:
        peer, precision, folder, kind, exported, threads = sys.argv[1:]
        load = {"library": library, "ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}[peer]
        serve(load(precision, folder, kind == "nli", Path(exported), int(threads)), kind == "nli")
