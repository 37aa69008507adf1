"""The training loop. Its state is stored as safetensors, since accelerate's own checkpoints are pickles."""

import json
import logging
import math
import sys
import zlib
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple

import pydantic
import safetensors.torch
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor
from tqdm import tqdm

from juece.files import recover, replacing, write
from sudenmind.chatml import Dialogue
from sudenmind.config import Config, Training, read_config
from sudenmind.errors import DialogueError
from sudenmind.examples import Batch, Examples
from sudenmind.folder import CONFIG, METRICS, STATE, WEIGHTS, reading
from sudenmind.model import Routing, SudenMind
from sudenmind.tokenizer import PAD, Tokenizer, load_tokenizer, train_tokenizer

log = logging.getLogger(__name__)

_TOKENIZER_SAMPLE, _TOKENIZER_TEXT = 100_000, 4000  # dialogues, and characters of each message
_PRECISIONS = {"float32": "no", "bfloat16": "bf16", "float16": "fp16"}


class Score(NamedTuple):
    loss: float  # a token
    expert_shares: list[list[float]]  # of each layer's work, the encoder's layers first


class Evaluation(pydantic.BaseModel, ser_json_inf_nan="strings"):  # float16 can overflow, and recover
    step: int
    train_loss: float
    dev_loss: float
    expert_shares: list[list[float]]


class Progress(pydantic.BaseModel):
    data: int  # a checksum of the examples
    evaluations: list[Evaluation] = []
    scaler: dict[str, Any] = {}  # of float16's losses

    @property
    def step(self) -> int:
        return self.evaluations[-1].step if self.evaluations else 0

    @property
    def best(self) -> Evaluation:
        return min(self.evaluations, key=lambda evaluation: evaluation.dev_loss)

    @property
    def since_best(self) -> int:
        return self.evaluations[::-1].index(self.best) if self.evaluations else 0


def summed_loss(model: SudenMind, batch: Batch) -> tuple[Tensor, list[Routing]]:
    routings: list[Routing] = []
    states, _ = model.decode(batch.reply, model.encode(batch.history, routings), routings)
    real = batch.targets != PAD
    return F.cross_entropy(model.logits(states[real]), batch.targets[real], reduction="sum"), routings


@torch.no_grad()
def score(model: SudenMind, examples: Examples, batch_size: int) -> Score:
    total, counts = 0.0, torch.zeros((), dtype=torch.int64)
    for indices in examples.epoch(batch_size):
        loss, routings = summed_loss(model, examples.batch(indices, model.embedding.device))
        total += loss.item()
        counts = counts + torch.stack([routing.counts for routing in routings]).cpu()
    return Score(total / examples.target_count, (counts / counts.sum(1, keepdim=True)).tolist())


def learning_rate(step: int, steps: int, settings: Training) -> float:
    """A linear warm-up, then a cosine decay. Steps count from 0."""
    warmup = int(settings.warmup * steps)
    if step < warmup:
        return settings.learning_rate * (step + 1) / warmup
    return settings.learning_rate * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


class Trainer:
    """A new run in `folder` or, if the folder holds one, the rest of that run."""

    def __init__(self, folder: Path, config: Config, train: list[Dialogue], dev: list[Dialogue]) -> None:
        self.folder, self.settings = folder, config.training
        self.accelerator = _accelerator(config.training)
        resuming = (folder / CONFIG).exists()
        if resuming:
            stored = read_config(folder / CONFIG)
            if (stored.model, stored.data) != (config.model, config.data):
                raise DialogueError(f"the model and data settings of the run in {folder} cannot change")
        tokenizer = load_tokenizer(folder) if resuming else _tokenizer(config, train)
        self.train = _examples("training", train, tokenizer, config)
        self.dev = _examples("dev", dev, tokenizer, config)
        self.progress = Progress(data=zlib.crc32(self.dev.tokens.data, zlib.crc32(self.train.tokens.data)))

        torch.manual_seed(self.settings.seed)
        self.model = SudenMind(config.model, tokenizer.size).to(self.accelerator.device)
        counts = self.train.target_counts + 1  # start from the tokens' frequencies, which are slow to learn
        self.model.bias.data.copy_((counts / counts.sum()).log())
        self.optimizer = _optimizer(self.model, self.settings)
        self.model, self.optimizer = self.accelerator.prepare(self.model, self.optimizer)
        if resuming and (folder / STATE).exists():
            self._restore()
        elif (folder / WEIGHTS).exists():
            raise DialogueError(f"{folder} has weights but no {STATE} to resume from")

        folder.mkdir(parents=True, exist_ok=True)
        if not resuming:
            tokenizer.save(folder)
        for name in CONFIG, STATE, WEIGHTS, METRICS:
            recover(folder / name)
        write(folder / CONFIG, config.model_dump_json(indent=2) + "\n")

    def run(self) -> Evaluation:
        """Train to the last step, or until patience runs out. Returns the evaluation of the kept weights."""
        settings, progress = self.settings, self.progress
        per_epoch = math.ceil(len(self.train) / settings.batch_size)
        steps = settings.max_steps or settings.epochs * per_epoch
        weights = sum(parameter.numel() for parameter in self.model.parameters())
        log.info(f"{weights:,} weights on {self.accelerator.device}, at step {progress.step:,} of {steps:,}")

        first_epoch, done = divmod(progress.step, per_epoch)
        epochs = (self.train.epoch(settings.batch_size, (settings.seed, n)) for n in count(first_epoch))
        batches = islice(chain.from_iterable(epochs), done, None)
        loss = tokens = 0.0
        with tqdm(total=steps, initial=progress.step, unit="step", leave=False, disable=None) as bar:
            for step in range(progress.step, steps):
                if progress.since_best >= settings.patience:
                    log.info(f"Stopping early: no better in {progress.since_best} evaluations")
                    break
                batch = self.train.batch(next(batches), self.accelerator.device)
                loss += self._step(batch, step, steps)
                tokens += int(batch.targets.count_nonzero())
                bar.update()
                if (step + 1) % settings.evaluate_every == 0 or step + 1 == steps:
                    bar.clear()
                    self._evaluate(step + 1, loss / tokens)
                    loss = tokens = 0.0
        return progress.best

    def _step(self, batch: Batch, step: int, steps: int) -> float:
        torch.manual_seed(zlib.crc32(b"%d %d" % (self.settings.seed, step)))  # the same dropout if resumed
        with self.accelerator.autocast():
            loss, routings = summed_loss(self.model, batch)
        imbalance = torch.stack([routing.imbalance() for routing in routings]).sum()
        # Batches are grouped by length. Dividing by their own size would favour short replies.
        usual_size = self.train.target_count * min(1, self.settings.batch_size / len(self.train))
        self.accelerator.backward(loss / usual_size + self.settings.balancing_loss * imbalance)
        self.accelerator.clip_grad_norm_(self.model.parameters(), self.settings.max_gradient_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(step, steps, self.settings)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()

    def _evaluate(self, step: int, train_loss: float) -> None:
        dev_loss, shares = score(self.model.eval(), self.dev, self.settings.batch_size)
        self.model.train()
        if not dev_loss < math.log(sys.float_info.max):  # NaN too
            raise DialogueError(
                f"training diverged by step {step:,}, which is not saved. Lower learning_rate"
            )
        evaluation = Evaluation(step=step, train_loss=train_loss, dev_loss=dev_loss, expert_shares=shares)
        self.progress.evaluations.append(evaluation)
        self._save()
        log.info(
            f"Step {step:,}: training loss {train_loss:.3f}, dev loss {dev_loss:.3f}, "
            f"dev perplexity {math.exp(dev_loss):,.1f}, least used expert {min(map(min, shares)):.1%}"
        )

    def _save(self) -> None:
        weights = self.model.state_dict()
        moments = {
            f"optimizer.{index}.{name}": tensor
            for index, state in self.optimizer.state_dict()["state"].items()
            for name, tensor in state.items()
        }
        if self.accelerator.scaler:
            self.progress.scaler = self.accelerator.scaler.state_dict()
        with replacing(self.folder / STATE) as file:
            safetensors.torch.save_file(
                weights | moments, file, {"progress": self.progress.model_dump_json()}
            )
        self._publish()

    def _publish(self) -> None:
        """Write what follows from the state. A run that was killed just before this does it on resuming."""
        if not self.progress.since_best:
            with replacing(self.folder / WEIGHTS) as file:
                safetensors.torch.save_file(self.model.state_dict(), file)
        write(self.folder / METRICS, json.dumps(self.progress.model_dump(mode="json")["evaluations"]) + "\n")

    def _restore(self) -> None:
        with reading(self.folder / STATE), safetensors.safe_open(self.folder / STATE, "pt") as file:
            progress = Progress.model_validate_json((file.metadata() or {})["progress"])
            if progress.data != self.progress.data:
                raise DialogueError(f"the run in {self.folder} was started on other data")
            self.progress = progress
            self.model.load_state_dict({name: file.get_tensor(name) for name in self.model.state_dict()})
            optimizer = self.optimizer.state_dict()
            for key in set(file.keys()) - set(self.model.state_dict()):
                _, index, name = key.split(".")
                optimizer["state"].setdefault(int(index), {})[name] = file.get_tensor(key).clone()
            self.optimizer.load_state_dict(optimizer)
        if self.accelerator.scaler and progress.scaler:
            self.accelerator.scaler.load_state_dict(progress.scaler)
        self._publish()


def _accelerator(settings: Training) -> Accelerator:
    precision = settings.precision
    if precision == "auto" and torch.cuda.is_available():
        precision = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    accelerator = Accelerator(mixed_precision=_PRECISIONS.get(precision, "no"))
    if precision == "float16" and accelerator.device.type == "cpu":
        raise DialogueError("float16 needs a GPU. On a CPU, use bfloat16 or float32")
    if accelerator.num_processes > 1:
        raise DialogueError("training runs in one process, on one device")
    return accelerator


def _tokenizer(config: Config, dialogues: list[Dialogue]) -> Tokenizer:
    if config.data.tokenizer:
        return load_tokenizer(config.data.tokenizer)
    sample = dialogues[:: math.ceil(len(dialogues) / _TOKENIZER_SAMPLE)]
    # With the roles among the texts, each becomes one token.
    texts = (text[:_TOKENIZER_TEXT] for dialogue in sample for message in dialogue for text in message)
    return train_tokenizer(texts, config.data.vocabulary)


def _examples(name: str, dialogues: list[Dialogue], tokenizer: Tokenizer, config: Config) -> Examples:
    examples, limit = Examples(dialogues, tokenizer, config.data), f"{config.data.max_tokens:,} tokens"
    log.info(f"{len(examples):,} {name} replies, with {examples.target_count:,} tokens to predict")
    if examples.skipped:
        log.info(f"  {examples.skipped:,} more are left out: the message that each answers exceeds {limit}")
    if examples.cut:
        log.info(f"  {examples.cut:,} are cut at {limit}")
    if not examples:
        raise DialogueError(f"no {name} dialogue has a reply to a user's message that fits in {limit}")
    return examples


def _optimizer(model: SudenMind, settings: Training) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, betas=settings.betas, fused=True)
