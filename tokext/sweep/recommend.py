"""Choosing a budget, then a method, then a size. The cheaper option stands unless another clearly beats it."""

from collections.abc import Callable, Mapping, Sequence

from tokext.artifacts import RETENTION
from tokext.config.sweep import SweepConfig
from tokext.decision.facts import language_name, text_names
from tokext.errors import TokextError
from tokext.formats.comparison import Change
from tokext.measurements import EvalSet, Measurement
from tokext.sweep.arms import arm_result, token_change
from tokext.sweep.artifacts import ArmResult, BuiltArms, Choice

Compare = Callable[[ArmResult, ArmResult], Change]
_BUDGET_STEP = 10_000


def choose_arm(config: SweepConfig, texts: EvalSet, base: Measurement, built: BuiltArms) -> Choice:
    """The arm to recommend: the budget at the knee of the plainest curve, then the best method at that budget."""
    left_out = " ".join(f"{name}: {why}" for name, why in built.refused.items())
    if all(each.arm.corpus_size for each in built.arms):
        raise TokextError("budget_too_small", f"no arm could be built. {left_out}", "Change the sizes as they say.")
    arms = [built.named(arm.name) for arm in config.arms if arm.name not in built.refused]  # the plainest first
    results = []
    for own in arms:
        plainest = next(other for other in arms if other.arm.extension_size == own.arm.extension_size)
        results.append(arm_result(config, texts, base, own, plainest))

    def compare(first: ArmResult, second: ArmResult) -> Change:
        return token_change(config, base, built.named(first.name), built.named(second.name))

    whole = [each for each in results if not each.arm.corpus_size]
    curve = [each for each in whole if each.arm.family == whole[0].arm.family]
    knee, why_budget = _knee(curve, compare, config.min_budget_gain)
    peers = [each for each in results if each.arm.extension_size == knee.arm.extension_size]
    methods = [each for each in peers if each in whole and each.arm.vocab_size == knee.arm.vocab_size]
    winner, why_method = _method(methods, compare, config.min_method_gain)
    reasons = {"budget": why_budget, "method": why_method}
    alike = winner.arm.model_dump(exclude={"vocab_size"})
    sizes = [each for each in peers if each.arm.model_dump(exclude={"vocab_size"}) == alike]
    if len(sizes) > 1:
        winner, reasons["size"] = _size(sizes, text_names(texts), config.max_size_cost)
    smaller = [each for each in peers if each.arm.corpus_size]
    if smaller:
        reasons["corpus"] = _saturation(smaller[-1], knee, compare)
    if built.refused:
        reasons["left out"] = left_out
    return Choice(arms=results, arm=winner.name, reasons=reasons)


def _knee(curve: Sequence[ArmResult], compare: Compare, min_gain: float) -> tuple[ArmResult, str]:
    if len(curve) == 1:
        return curve[0], "Only one budget was tried."
    knee, taken = curve[0], ""
    refused: list[str] = []
    for larger in curve[1:]:
        pays, outcome = _budget_step(knee, larger, compare(knee, larger), min_gain)
        sentence = (
            f"Taking {knee.arm.family} from {knee.arm.extension_size:,} to {larger.arm.extension_size:,} {outcome}."
        )
        if pays:
            knee, taken, refused = larger, sentence, []
        else:
            refused.append(sentence)
    end = refused[0] if refused else "The curve has not flattened: a larger budget may pay."
    if knee.tokens_spliced < knee.arm.extension_size:
        end = "The corpus supplies no more."
    return knee, " ".join(filter(None, [taken, end]))


def _budget_step(smaller: ArmResult, larger: ArmResult, step: Change, min_gain: float) -> tuple[bool, str]:
    more = larger.tokens_spliced - smaller.tokens_spliced
    if more <= 0:
        return False, "adds nothing, since the corpus supplies no more tokens"
    if step.is_tie:
        return False, "is a tie"
    if step.value > 0:
        return False, f"takes {step.value:.1%} more tokens"
    rate = -step.value * _BUDGET_STEP / more
    saving = f"saves {-step.value:.1%} of tokens"
    if rate < min_gain:
        return False, f"{saving}: {rate:.1%} for each {_BUDGET_STEP:,} ids, short of the {min_gain:.1%} asked"
    if smaller.price and larger.price and larger.price.estimated_speedup < smaller.price.estimated_speedup:
        return False, f"{saving}, but the larger output layer is estimated to slow decoding by more"
    return True, saving


def _method(peers: Sequence[ArmResult], compare: Compare, min_gain: float) -> tuple[ArmResult, str]:
    holder, sentences = peers[0], []
    for other in peers[1:]:
        if other.tokens_spliced != holder.tokens_spliced:
            sentences.append(f"{other.name} {other.flag}.")
            continue
        wins, outcome = _challenge(holder, other, compare(holder, other), min_gain)
        sentences.append(f"{other.arm.family} {outcome}.")
        holder = other if wins else holder
    most = max(each.arm.multiword_fraction for each in peers)
    if most and not holder.arm.multiword_fraction:
        sentences.append(f"If speed matters most, set `extend.multiword_fraction={most}`.")
    return holder, " ".join(sentences) or "Only one method was tried."


def _challenge(holder: ArmResult, other: ArmResult, difference: Change, min_gain: float) -> tuple[bool, str]:
    if difference.is_tie:
        return False, f"ties with {holder.arm.family}"
    if difference.value > 0:
        return False, f"takes {difference.value:.2%} more tokens than {holder.arm.family}"
    saving = f"takes {-difference.value:.2%} fewer tokens than {holder.arm.family}"
    if -difference.value < min_gain:
        return False, f"{saving}, short of the {min_gain:.1%} asked"
    if other.arm.multiword_fraction and not holder.arm.multiword_fraction:  # token counts can't show what they cost
        return False, f"{saving}, but its tokens are harder to learn"
    for name, cost in other.against_base.items():
        if cost.low > 0 and cost.value > max(min_gain, holder.against_base[name].value):
            text = "the text to keep" if name == RETENTION else language_name(name)
            return False, f"{saving}, but makes {text} {cost.value:.1%} longer than under the base"
    return True, saving


def _size(arms: Sequence[ArmResult], names: Mapping[str, str], max_cost: float) -> tuple[ArmResult, str]:
    """The smallest of arms that differ only in size, among those that cost no text much more than the largest does."""
    largest, *smaller = sorted(arms, key=lambda each: -each.vocab_size)
    chosen, sentences = largest, []
    for each in smaller:
        costs = {
            key: (1 + own.value) / (1 + largest.against_base[key].value) - 1 for key, own in each.against_base.items()
        }
        worst = max(costs, key=costs.__getitem__)
        cost = f"{each.vocab_size:,} ids make {names[worst]} {costs[worst]:.1%} longer than {largest.vocab_size:,} do"
        if costs[worst] > max_cost:
            sentences.append(f"{cost}, beyond the {max_cost:.1%} allowed.")
            break
        chosen, sentences = each, [f"{cost}, and no text more."]
    return chosen, " ".join(sentences)


def _saturation(part: ArmResult, whole: ArmResult, compare: Compare) -> str:
    step = f"Going from {part.training_docs:,} to {whole.training_docs:,} training documents"
    if part.tokens_spliced != whole.tokens_spliced:
        return f"{step} takes the new tokens from {part.tokens_spliced:,} to {whole.tokens_spliced:,}: not ranked."
    difference = compare(part, whole)
    if difference.is_tie:
        return f"{step} is a tie."
    return f"{step} takes {abs(difference.value):.2%} {'more' if difference.value > 0 else 'fewer'} tokens."
