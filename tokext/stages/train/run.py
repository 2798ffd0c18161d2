"""A training run on one node. Node 0 plans the job and writes the result, and any others only lend their GPUs."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from tqdm import tqdm

from tokext.artifacts import Documents
from tokext.compute.memory import available_bytes
from tokext.config.eval_init import PASSAGE_BYTES
from tokext.config.train import TrainOptions
from tokext.corpus.passages import spread_passages
from tokext.errors import TokextError
from tokext.formats.training import CurvePoint, Recipe
from tokext.inference.footprint import gib
from tokext.inference.placement import choose_placement
from tokext.stages.train.arguments import deciding_arguments, trainer_arguments
from tokext.stages.train.models import Subject
from tokext.stages.train.processes import meeting_place, run_processes
from tokext.stages.train.replay import ReplayRequest, given_replay, replay_tokens, without_target, written_tokens
from tokext.stages.train.result import ResultWriter
from tokext.stages.train.text import TrainingSteps
from tokext.stages.train.work import Job, WorkFolder
from tokext.stages.train.worker import Assignment, Observer, run_job
from tokext.storage.digests import folder_digest, json_digest
from tokext.storage.staging import staged_folder
from tokext.token_files.dataset import TokenDataset
from tokext.token_files.folder import TokenFolder
from tokext.token_files.manifest import TokenFiles
from tokext.tokenizer.load import LoadedTokenizer
from tokext.training.memory import TrainingPlan, first_that_fits, training_plans
from tokext.training.recipe import choose_recipe

logger = logging.getLogger(__name__)

TRAINED = "trained checkpoint"
"""The kind of folder that a run writes. `init_embeddings` replaces no such folder."""
_CURVE_PASSAGES = {"cpu": 6, "cuda": 64}
_SECONDS_BETWEEN_LINES = 30
# A control's sequences are measured on this many.
_SAMPLED_STEPS = 20


def replay_request(options: TrainOptions, files: Sequence[TokenFiles], vocabulary: LoadedTokenizer) -> ReplayRequest:
    """What a run on these token files asks the base to write."""
    marks = [files[0].bos_id, files[0].eos_id, vocabulary.hf.bos_token_id, vocabulary.hf.eos_token_id]
    start_id = next((id_ for id_ in marks if id_ is not None), None)
    if start_id is None:
        remedy = "Set `bos_token` or `eos_token` in its tokenizer_config.json."
        raise TokextError("missing_start_token", "the model has no token to start a document with", remedy)
    return ReplayRequest(written_tokens(options, files), vocabulary.bpe.tokens[start_id])


class TrainingRun:
    """One node's part in training a subject. Making it checks all that needs no text."""

    def __init__(self, subject: Subject, options: TrainOptions, work_dir: str) -> None:
        self._options, self._arguments = options, trainer_arguments(options.trainer)
        self._device = choose_placement(options.device).device
        if options.gpus > 1 and options.device != "cpu":
            choose_placement(f"cuda:{options.gpus - 1}")  # which refuses a GPU that isn't there
        self.work, self.subject = WorkFolder(work_dir), subject.fetched()
        self._writer = ResultWriter(self.subject, options.layers)

    def follow(self, node: int) -> None:
        """Take part as a further node."""
        self.work.claim()
        answer = self.work.join(node)
        if answer and "error" in answer:
            raise TokextError(*answer["error"])
        if answer:
            with self._assignment() as assignment:
                run_processes(assignment, self._options, node, answer, lambda _: None)

    def lead(
        self,
        token_files: Sequence[str],
        written_replay: Callable[[ReplayRequest], list[str]],
        scored: Mapping[str, Documents],
        output: Path,
        observe: Observer = lambda _: None,
    ) -> None:
        """Train as node 0, from the last save if there is one, and write the model to `output`.

        The `scored` texts give the curves, and are kept out of the replay. Call it within `work.led()`.
        """
        options, work = self._options, self.work
        try:
            job = self._job(token_files, written_replay, scored)
        except TokextError as error:
            work.answer(options.nodes, error=[error.name, error.cause, error.remedy])
            raise
        if not work.is_finished:
            work.store(job)
            with self._assignment() as assignment, _progress(work.saved_step, job.recipe.steps, observe) as shown:
                if options.processes == 1:
                    run_job(assignment, shown)
                else:
                    work.wait_for_nodes(options.nodes)
                    place = meeting_place(options.nodes)
                    work.answer(options.nodes, **place)
                    run_processes(assignment, options, 0, place, shown)
            choose_placement(self._device).release()
        with self._assignment() as assignment, staged_folder(output, TRAINED) as folder:
            assert assignment.resume_from
            self._writer.write(assignment.resume_from, job, options.processes, folder)

    @contextmanager
    def _assignment(self) -> Iterator[Assignment]:
        with tempfile.TemporaryDirectory(prefix="tokext-") as name:
            scratch = Path(name)
            yield Assignment(self.subject, self._device, self.work.location, scratch, self.work.fetch(scratch))

    def _job(
        self,
        token_files: Sequence[str],
        written_replay: Callable[[ReplayRequest], list[str]],
        scored: Mapping[str, Documents],
    ) -> Job:
        options, subject, work = self._options, self.subject, self.work
        files = [TokenFolder(path).manifest() for path in token_files]
        recipe, request = self._recipe(token_files, files), replay_request(options, files, subject.vocabulary)
        earlier = work.job() if work.saved_step else None
        plan = self._plan(recipe, token_files, request.start_token, earlier)
        tokenizer, tokens = subject.checked.tokenizer, replay_tokens(options, files)
        given = [
            given_replay(corpus, tokenizer, request.start_token, tokens, scored)
            for corpus in options.replay.corpora.values()
        ]
        deciding = deciding_arguments(self._arguments)
        shards = [[shard.sha256 for shard in each.shards] for each in files]
        identity = json_digest(
            [folder_digest(subject.stored.folder), shards, recipe.model_dump(), deciding, request, given]
        )
        if earlier and earlier.identity != identity:
            cause = f"{work.label} holds {work.saved_step:,} steps of a run with another model, text or recipe"
            raise TokextError(
                "other_run_in_progress", cause, "Restore its settings to resume it, or delete the folder."
            )
        if earlier:
            logger.info("Resuming after step %s of %s.", f"{work.saved_step:,}", f"{recipe.steps:,}")
            return earlier.model_copy(
                update={"plan": plan, "trainer": self._arguments, "token_files": list(token_files)}
            )
        return Job(
            identity=identity,
            recipe=recipe,
            trainer=self._arguments,
            plan=plan,
            token_files=list(token_files),
            start_token=request.start_token,
            replay=[without_target(written_replay(request), subject.language), *given],
            curve_texts={
                name: spread_passages(text.texts, _CURVE_PASSAGES[self._device], PASSAGE_BYTES)
                for name, text in scored.items()
            },
        )

    def _recipe(self, token_files: Sequence[str], files: Sequence[TokenFiles]) -> Recipe:
        subject, sizes = self.subject, [each.tokens for each in files]
        context = subject.checked.context
        head = subject.stored.weights.view(subject.stored.layout.output)
        recipe = choose_recipe(self._options, head, sum(sizes), min(context or max(sizes), *sizes))
        if context and recipe.sequence_length > context:
            cause = f"`sequence_length` can't be {recipe.sequence_length}"
            raise TokextError("invalid_value", cause, f"The model reads at most {context:,} tokens.")
        for path in token_files:
            TokenDataset(path, subject.vocabulary.hf, recipe.sequence_length)  # which refuses another tokenizer's ids
        if max(each.vocab_size for each in files) < len(subject.vocabulary.bpe):
            cause = f"the token files were made with {files[0].tokenizer}, which lacks new tokens that are to train"
            raise TokextError("token_files_mismatch", cause, "Run `tokext tokenize` with this model's tokenizer.")
        return recipe

    def _plan(self, recipe: Recipe, token_files: Sequence[str], start_token: str, earlier: Job | None) -> TrainingPlan:
        options, subject, length = self._options, self.subject, recipe.sequence_length
        if subject.control:  # which spells the same text in more tokens
            plain = recipe.model_copy(update={"replay_sequences": 0})
            steps = TrainingSteps(plain, token_files, [], start_token, subject.checked, subject.vocabulary)
            sampled = [steps.examples(step, 0) for step in range(_SAMPLED_STEPS)]
            length = max(length, *(sum(each.window.length for each in place) for place in sampled))
        plans = training_plans(subject.source, options, len(subject.ancestry), length, recipe.batch_size, self._device)
        if earlier:  # the Trainer reads only saves that were sharded as it is
            plans = [plan for plan in plans if plan.shard == earlier.plan.shard]
        if not plans:
            cause = f"{self.work.label} holds the saves of a run that was sharded over several GPUs"
            raise TokextError("other_run_in_progress", cause, "Resume it on several, or delete the folder.")
        free = own_memory = available_bytes() // options.gpus
        if self._device == "cuda":
            free = min(choose_placement(f"cuda:{gpu}").memory()[gpu] for gpu in range(options.gpus))
        plan = first_that_fits(plans, free, options, self._device)
        if plan.loading_need > own_memory:
            cause = f"each process loads {gib(plan.loading_need)} into the machine's memory, and has {gib(own_memory)}"
            raise TokextError("training_too_large", cause, "Give it more memory, or use fewer `gpus` on more `nodes`.")
        tokens = f"{recipe.sequences * recipe.sequence_length:,} tokens in {recipe.steps:,} steps"
        logger.info("The plan is %s, with about %s in each process.", tokens, gib(plan.need))
        return plan


@contextmanager
def _progress(done: int, steps: int, observe: Observer) -> Iterator[Observer]:
    """An observer that also shows how far the run is: a bar on a terminal, and elsewhere a line now and then."""
    started = last_line = time.monotonic()

    def show(point: CurvePoint) -> None:
        nonlocal started, last_line
        observe(point)
        now = time.monotonic()
        if point.loss is None:
            started = now
            return
        bar.set_postfix_str(f"loss {point.loss:.3f}", refresh=False)
        bar.update()
        if bar.disable and now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = now
            left = timedelta(seconds=round((now - started) / (point.step - done) * (steps - point.step)))
            logger.info(
                "Training: step %s of %s, loss %.3f, about %s left.", f"{point.step:,}", f"{steps:,}", point.loss, left
            )

    with tqdm(initial=done, total=steps, desc="Training", unit=" steps", disable=None, leave=False) as bar:
        yield show
