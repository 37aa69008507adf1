"""Convert a checkpoint with llama.cpp's converter, into a file that llama-server's `/v1/systemone` accepts.

A script, because the converter needs the `gguf` package in its source tree, not the installed one.

    python convert_gguf.py LLAMA_CPP FOLDER TYPE OUTPUT [apart]

With `apart`, projections of one input are not joined, since ik_llama.cpp does not know the joined tensors.
"""

import sys
from pathlib import Path


def convert(source: Path, folder: Path, file_type: str, output: Path, apart: bool) -> None:
    sys.path[:1] = [str(source), str(source / "gguf-py")]
    import gguf
    import huggingface_hub
    from conversion import ModelBase, ModelType, get_model_architecture, get_model_class

    # The converter would look for an adapter's base on the hub, and ours is a folder.
    huggingface_hub.snapshot_download = lambda base, **_: base
    huggingface_hub.hf_hub_download = lambda base, name, **_: Path(base, name)
    architecture = get_model_architecture(ModelBase.load_hparams(folder, False), ModelType.TEXT)
    stock = get_model_class(architecture)

    class Headless(stock):
        model_arch = stock.model_arch
        no_mtp = True

        def get_tensors(self):
            return (pair for pair in super().get_tensors() if "span_head." not in pair[0])

        def get_vocab_base_pre(self, tokenizer):
            """Our laya shapes have Qwen's tokenizer, which [CLS] and [SEP] keep it from recognising."""
            ours = tokenizer.cls_token and "<|im_start|>" in tokenizer.get_added_vocab()
            return "qwen35" if ours else super().get_vocab_base_pre(tokenizer)

    class Letters(Headless):
        model_arch = stock.model_arch

        def set_vocab(self):
            super().set_vocab()
            # The benchmark sends each finished prompt as a question's instructions.
            self.gguf_writer.add_chat_template([{"name": "systemone", "template": "{{ instructions }}"}])

        def set_gguf_parameters(self):
            super().set_gguf_parameters()
            self.gguf_writer.add_decision_type(gguf.DecisionType.OPENJEV)  # reads the letters' logits

    if apart:
        Letters._SHARED_INPUT_MERGES = ()
    known = architecture in ("ModernBertDecisionModel", "KevModel")
    (Headless if known else Letters)(folder, gguf.LlamaFileType[f"MOSTLY_{file_type}"], output).write()


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], Path(sys.argv[4]), "apart" in sys.argv[5:])
