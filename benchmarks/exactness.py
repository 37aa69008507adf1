"""Compare an NLI or embedding model's outputs with its own library's, and its choices in int8 with float32's.

python -m benchmarks.exactness FILE MODEL...

FILE has records with their own questions, such as plain/dev.jsonl.
"""

from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import click
import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer

from benchmarks.answers import answerable
from benchmarks.process import serve
from benchmarks.report import table
from juece.evaluation.predict import predict
from juece.evaluation.records import read_records
from juece_server.engines.interface import EngineOptions, Plan, Segment
from juece_server.engines.loading import load_engine
from juece_server.model.families import family_of
from juece_server.model.opening import open_checkpoint

TEXTS = 8


def difference(model: str, texts: list[str]) -> float:
    """The greatest, in float32: of the classifier's logits, or of the cosines times 20."""
    checkpoint = open_checkpoint(model)
    family, pairs = family_of(checkpoint), list(zip(texts, reversed(texts), strict=True))
    if family.network.classifies:
        reads = [family.pair(*(family.encode(text, "") for text in pair)) for pair in pairs]
    else:
        reads = [family.state_reads(text)[0] for text in texts]
    engine = load_engine(checkpoint, family.network, EngineOptions(device="cpu", precision="float32"))
    plan = Plan(
        [Segment(n, None, 0, read.pieces[0], logits=True, whole=read.whole) for n, read in enumerate(reads)]
    )
    ours = np.array([values for _, values in sorted(engine.run(plan)().logits.items())])
    if not family.network.classifies:
        theirs = SentenceTransformer(str(checkpoint.folder), device="cpu").encode_query(
            texts, normalize_embeddings=True
        )
        return 20 * abs(family.finish(ours) @ family.finish(ours).T - theirs @ theirs.T).max()
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder)
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(
        checkpoint.folder, dtype="float32"
    )
    with torch.inference_mode():
        return abs(stock(**tokenizer(pairs, padding=True, return_tensors="pt")).logits.numpy() - ours).max()


@click.command(help=__doc__)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("models", nargs=-1, required=True)
@click.option("--records", default=100, show_default=True, help="Take only the first so many.")
def main(file: Path, models: tuple[str, ...], records: int) -> None:
    some = list(islice(read_records(file), records))
    rows = [["Model", "Greatest difference in a logit", "Same choice in int8", "Decisions"]]
    for model in models:
        choices = []
        for precision in ("float32", "int8"):
            with ExitStack() as stack:
                _, client = serve(stack, model, precision)
                choices.append(
                    [one.answer.best for one in predict(client, answerable(some, client.info())).decisions]
                )
        texts = [record.state for record in some[:: max(len(some) // TEXTS, 1)]]
        same = np.equal(*choices).mean()
        rows.append([model, f"{difference(model, texts):.1e}", f"{same:.1%}", str(len(choices[0]))])
    click.echo(table(rows))


if __name__ == "__main__":
    main()
