"""The training loop."""

import math
import shlex
import shutil
import time
from collections.abc import Callable, Iterator
from statistics import fmean

import torch
from accelerate import Accelerator
from torch import Tensor
from tqdm import tqdm

from juece.errors import InternalError, InvalidArgumentError
from juece.files import replacing
from juece_server.engines.torch.devices import choose_precision
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.letters import LetterFamily
from juece_train.adapted import Adapted, Readout
from juece_train.calibration import MIN_DECISIONS
from juece_train.causal.network import CausalNetwork
from juece_train.corpus import Part
from juece_train.curves import plot
from juece_train.design import design
from juece_train.encoder.network import EncoderNetwork
from juece_train.examples import Bundle
from juece_train.losses import span_loss
from juece_train.optimizer import Optimizer
from juece_train.run import Progress, Run, Validation
from juece_train.schedule import Schedule, Step, passes
from juece_train.selection import Selection
from juece_train.settings import Resources, Settings
from juece_train.validation import Tally


class Trainer:
    def __init__(
        self,
        run: Run,
        base: Checkpoint,
        settings: Settings,
        resources: Resources,
        accelerator: Accelerator,
        say: Callable[[str], None],
    ) -> None:
        self._print = say
        self._run, self._settings, self._resources, self._accelerator = run, settings, resources, accelerator
        self._corpus = corpus = self._run.corpus()
        self._schedule = Schedule(corpus, settings)
        counts = (f"{len(corpus.numbers(part)):,} for {part.name.lower()}" for part in Part)
        self._say(f"Records: {', '.join(counts)}.")
        self._design = design(run.folder, base, settings, self._schedule, corpus.extracts, self._say)
        self._family = self._design.family
        self._held_out = self._schedule.validation(self._family)
        if not self._held_out:
            raise InvalidArgumentError(
                "no record for selection can be used: each is too long, or has one option"
            )
        self._selection = Selection(corpus.part(Part.SELECTION), self._schedule.too_long)

        if accelerator.is_main_process:
            self._learnt = run.write_learnt(self._family.learnt)

        torch.manual_seed(settings.seed)
        precision = choose_precision(resources.precision, accelerator.device)
        self._network = self._build(base, precision)
        if precision == "int8":
            self._network.quantise()
        self._weights = self._network.trained()
        self._untrained = {name: weight.data.to("cpu", copy=True) for name, weight in self._weights.items()}
        rate = settings.learning_rate or min(1e-3, 0.6 / base.config["hidden_size"])
        self._optimizer = Optimizer(self._weights, rate, settings.head_learning_rate)
        self._progress = Progress()
        if (run.folder / "last").exists():
            self._optimizer.restore(run.folder / "last")
            self._progress = run.progress("last")
        self._say(
            f"Training {sum(map(Tensor.numel, self._weights.values())):,} weights "
            f"on {accelerator.device.type} in {precision}, from step {len(self._progress.losses):,}."
        )

    def train(self) -> None:
        progress, resources, main = self._progress, self._resources, self._accelerator.is_main_process
        layout = "{percentage:3.0f}% |{bar}| {elapsed}<{remaining}{postfix}"
        if not progress.losses:
            self._validate("Base, before training")
        started = logged = time.monotonic()
        before = progress.tokens
        with tqdm(total=1, initial=progress.share, bar_format=layout, disable=None if main else True) as bar:
            for step in self._schedule.steps(self._family, self._design.hints, progress.following):
                progress.losses.append(self._update(step))
                progress.tokens += sum(bundle.tokens for bundle in step.bundles)
                progress.following, progress.share, count = step.following, step.end, len(progress.losses)
                rate = (progress.tokens - before) / (time.monotonic() - started)
                status = f"step {count:,}, loss {fmean(progress.losses[-20:]):.3f}, {rate:,.0f} tokens/s"
                bar.set_postfix_str(status, refresh=False)
                bar.update(step.end - bar.n)
                times = self._settings.validations
                due = int(step.end * times) > int(step.start * times)
                if due:
                    self._validate(f"{step.end:4.0%} {status}")
                elif bar.disable and time.monotonic() > logged + 60:  # a log file shows no bar
                    logged = time.monotonic()
                    self._say(f"{step.end:4.0%} {status}")
                if resources.keep_every and count % resources.keep_every == 0:
                    self._save(f"step-{count}")
                if due or count % resources.save_every == 0:
                    self._save("last")
        if not progress.losses:
            raise InvalidArgumentError("no record could be trained on: each is too long, or has one option")
        if not progress.validations or progress.validations[-1].step < len(progress.losses):
            self._validate("100%")  # the last records were all skipped
            self._save("last")
        self._conclude()
        self._accelerator.end_training()

    def _build(self, base: Checkpoint, precision: str) -> Adapted:
        family, meanings, _ = self._design
        rank, device = self._settings.rank, self._accelerator.device
        if not isinstance(family, LetterFamily):
            return EncoderNetwork(base, family, rank, device)
        dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
        network = CausalNetwork(base, family.config, family.letters, meanings, rank, device, dtype)
        if self._resources.recompute:
            network.recompute_activations()
        return network

    def _update(self, step: Step) -> float:
        """Processes add up their gradients, so any number of them makes the same update."""
        weights, middle = list(self._weights.values()), (step.start + step.end) / 2
        examples = sum(len(bundle.examples) for bundle in step.bundles)
        total = torch.zeros(1, device=self._accelerator.device)
        for readouts in self._readouts(step.bundles):
            losses = [span_loss(found, marks) for readout in readouts for _, found, marks in readout.spans]
            losses += [
                one.bundle.weight * one.letters.cross_entropy().sum() for one in readouts if one.letters
            ]
            loss = torch.stack(losses).sum() / examples
            total += loss.detach()
            for bundle, letters, _ in readouts:
                if letters and self._settings.rlcd:
                    loss = loss + letters.rlcd(middle, bundle.seed) / examples
            loss.backward()
        for weight in weights:
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        if self._accelerator.num_processes > 1:
            parts = [total, *(weight.grad for weight in weights if weight.grad is not None)]
            summed = self._accelerator.reduce(torch.cat([part.flatten() for part in parts]), "sum")
            for part, values in zip(parts, summed.split([part.numel() for part in parts]), strict=True):
                part.copy_(values.view_as(part))
        if not math.isfinite(torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True) + total):
            raise InternalError("the loss is no longer finite; start a new run with a lower `learning_rate`")
        self._optimizer.step(middle)
        return float(total)

    def _readouts(self, bundles: list[Bundle]) -> Iterator[list[Readout]]:
        """Those of each of this process's passes."""
        accelerator, limit = self._accelerator, self._resources.pass_tokens
        for some in passes(bundles, accelerator.process_index, accelerator.num_processes, limit):
            with accelerator.autocast():
                hidden = self._network(some)
            yield list(self._network.read_out(some, hidden))

    @torch.no_grad()
    def _validate(self, status: str) -> None:
        progress, tally = self._progress, Tally(self._corpus.sources, self._family.config.extraction)
        for readouts in self._readouts(self._held_out):
            for readout in readouts:
                tally.add(readout)
        counts = self._accelerator.reduce(tally.counts.to(self._accelerator.device), "sum")
        result = tally.result(counts.cpu(), len(progress.losses))
        progress.validations.append(result)
        self._say(f"{status}; held out: {self._selection.describe(result)}")
        if not result.step:  # so that a run that fails early leaves no untrained model
            return
        best = self._selection.best(progress.validations)
        if best is result:
            self._save("best")
        elif not best.step:
            self._save_base(best)
        if self._accelerator.is_main_process:
            plot(self._run.folder / "curves.png", progress, self._selection.shown(result))

    def _save_base(self, validation: Validation) -> None:
        trained = {name: weight.data.clone() for name, weight in self._weights.items()}
        self._set(self._untrained)
        self._save("best", Progress(validations=[validation]))
        self._set(trained)

    def _set(self, values: dict[str, Tensor]) -> None:
        for name, weight in self._weights.items():
            weight.data.copy_(values[name])

    def _save(self, name: str, progress: Progress | None = None) -> None:
        progress, config = progress or self._progress, self._family.config
        progress.too_long |= self._schedule.too_long
        progress.unreachable |= self._schedule.unreachable
        if config.extraction and progress.validations:
            fitted = {"decision_shift": progress.validations[-1].decision_shift}
            config = config.model_copy(update={"extraction": config.extraction.model_copy(update=fitted)})
        if not self._accelerator.is_main_process:
            return
        with replacing(self._run.folder / name, folder=True) as draft:
            self._network.save(draft, config)
            shutil.copyfile(self._learnt, draft / self._learnt.name)
            (draft / "progress.json").write_text(progress.model_dump_json(), "utf-8")
            if name == "last":
                self._optimizer.save(draft)

    def _conclude(self) -> None:
        progress, best = self._progress, self._run.folder / "best"
        if not self._accelerator.is_main_process:
            return
        if progress.too_long:
            self._say(f"Records skipped for being too long: {len(progress.too_long):,}")
        if progress.unreachable:
            self._say(
                "Records with a span that cuts a word, starts or ends with a space, or is too long for the "
                f"head, and so was left out: {len(progress.unreachable):,}"
            )
        self._say(self._selection.verdict(progress.validations, self._run.progress("best").validations[-1]))
        spare = self._corpus.part(Part.CALIBRATION)
        enough = sum(len(ask.options) > 1 for record in spare for ask in record.gold) >= MIN_DECISIONS
        self._say(f"Next: juece {'calibrate' if enough else 'serve'} {shlex.quote(str(best))}")

    def _say(self, line: str) -> None:
        if self._accelerator.is_main_process:
            with tqdm.external_write_mode():
                self._print(line)
