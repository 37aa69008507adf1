"""Tiny random encoders of each architecture, with tokenizers of each kind."""

import json

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

POSITIONS = 160
_SIZES = {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 3, "intermediate_size": 96}
_DEBERTA = {
    "relative_attention": True,
    "pos_att_type": ["p2c", "c2p"],
    "position_buckets": 32,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
    "pooler_hidden_size": 64,
}
_BART = {
    f"{part}_{name}": size
    for part in ("encoder", "decoder")
    for name, size in [("layers", 2), ("attention_heads", 2), ("ffn_dim", 96)]
}
# Each one's model type, settings and kind of tokenizer.
ARCHITECTURES = {
    "bert": ("bert", _SIZES, "wordpiece"),
    "narrow-heads": ("bert", _SIZES | {"num_attention_heads": 8, "hidden_act": "relu"}, "wordpiece"),
    "roberta": ("roberta", _SIZES | {"type_vocab_size": 1}, "bytes"),
    "xlm-roberta": ("xlm-roberta", _SIZES | {"type_vocab_size": 1}, "unigram"),
    "deberta-v3": ("deberta-v2", _SIZES | _DEBERTA | {"share_att_key": True}, "unigram"),
    "deberta-unshared": ("deberta-v2", _SIZES | _DEBERTA, "unigram"),
    "deberta-convolved": ("deberta-v2", _SIZES | _DEBERTA | {"conv_kernel_size": 3}, "unigram"),
    "bart": ("bart", _BART | {"d_model": 64, "init_std": 0.15}, "bytes"),
    "modernbert": ("modernbert", _SIZES | {"local_attention": 16}, "bytes"),
    "modernbert-mean": ("modernbert", _SIZES | {"classifier_pooling": "mean"}, "bytes"),
    "mpnet": ("mpnet", _SIZES, "bytes"),
    "distilbert": ("distilbert", {"dim": 64, "n_heads": 2, "n_layers": 2, "hidden_dim": 96}, "wordpiece"),
}
LABELS = ("entailment", "neutral", "contradiction")
_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
_CORPUS = [
    "The quick brown fox jumps over the lazy dog. Is it urgent? Yes, no: </s> <s> a b c, 0123456789",
    "请问这个包裹什么时候到？是的。不是。ABCDEFGHIJKLMNOPQRSTUVWXYZ",
]


def tokenizer(kind):
    if kind == "bytes":
        made, alphabet = Tokenizer(models.BPE()), pre_tokenizers.ByteLevel.alphabet()
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        made.train_from_iterator(
            _CORPUS,
            trainers.BpeTrainer(
                vocab_size=300, special_tokens=_SPECIALS, initial_alphabet=alphabet, show_progress=False
            ),
        )
        made.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
        return made
    characters = sorted(set("".join(_CORPUS)) - {" "})
    if kind == "unigram":  # the control tokens are pieces too, and the likeliest ones
        pieces = [(token, 0.0) for token in _SPECIALS] + [
            (piece, -5.0) for piece in ["▁", "▁the", *characters]
        ]
        made = Tokenizer(models.Unigram(pieces, unk_id=3))
        made.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        pieces = [*_SPECIALS, *characters, *(f"##{one}" for one in characters), "the"]
        made = Tokenizer(models.WordPiece({piece: n for n, piece in enumerate(pieces)}, unk_token="<unk>"))
        made.normalizer, made.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    made.add_special_tokens(_SPECIALS)
    pair = "<s> $A </s> $B:1 </s>:1" if kind == "wordpiece" else "<s> $A </s> </s> $B </s>"
    made.post_processor = processors.TemplateProcessing("<s> $A </s>", pair, [("<s>", 0), ("</s>", 2)])
    return made


def write(folder, name, labels=LABELS):
    """An NLI model, or without labels a bare encoder."""
    kind, settings, words = ARCHITECTURES[name]
    names = ["input_ids", "attention_mask", *(["token_type_ids"] if kind == "bert" else [])]
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer(words), pad_token="<pad>", eos_token="</s>", model_input_names=names
    ).save_pretrained(folder)
    positions = POSITIONS + 2 * (kind in ("roberta", "xlm-roberta", "mpnet"))
    ids = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "cls_token_id": 0, "sep_token_id": 2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=320, max_position_embeddings=positions, initializer_range=0.15, **ids, **settings
    )
    if labels:
        config.id2label = dict(enumerate(labels))
    torch.manual_seed(0)
    auto = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModel
    model = auto.from_config(config)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # or biases and norms would go untested
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def edit(file, **changes):
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | changes))
