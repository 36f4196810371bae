"""Holds emulated firmware to a rule after each loss of power during an action."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from testbench.checks import triage
from testbench.checks.expectation import Forbidden
from testbench.checks.failure import ContractViolation, Failure, Skip, Suspicion
from testbench.checks.observed import CutOutcome, CutSurvey
from testbench.checks.rig import Rig
from testbench.errors import DeviceError, RemoteError
from testbench.links.base import Emulator
from testbench.links.power_cuts import FlashRecording, Plan, PowerCut, try_cuts
from testbench.text import count

# It talks to the firmware, which has booted from the cut and answered. It says in a few words what it found,
# or raises `ContractViolation` or `DeviceError`.
Judge = Callable[[PowerCut], str]


def require_emulator(rig: Rig) -> Emulator:
    if not rig.link.emulator:
        raise Skip("only the built-in emulator can cut the power")
    return rig.link.emulator


def record(rig: Rig, title: str, action: Callable[[], object]) -> FlashRecording:
    """Raises `Forbidden` if the action leaves the flash alone, since it may store where we cannot see."""
    recording = require_emulator(rig).record_flash(action)
    if not recording.operations:
        raise Forbidden(f"{title} did not change the chip's flash, and no other memory can be cut")
    return recording


def survive_cuts(rig: Rig, title: str, recording: FlashRecording, judge: Judge, plan: Plan) -> str:
    """Tries every cut, even after a failure, and returns a remark on how many there were.

    Raises:
        ContractViolation: For the first clean cut that fails, and a single one if any does.
        Suspicion: For the first torn one, if no clean one does.
    """
    survey = CutSurvey(title, recording.operations)
    rig.observed.surveys.append(survey)
    failures: dict[tuple[bool, bool], Failure] = {}  # the first of each kind: by whether torn, and cut twice
    for cut in try_cuts(recording, replace(plan, torn=True)):
        try:
            survey.outcomes.append(CutOutcome(cut, _judged(rig, judge, cut), failed=False))
        except ContractViolation as violation:
            failure = violation.failure
            survey.outcomes.append(CutOutcome(cut, failure.happened, failed=True))
            if (kind := (cut.torn, bool(cut.recovery))) not in failures:
                evidence = replace(failure.evidence, power_cut=tuple(cut.lines()))
                failures[kind] = replace(failure, evidence=evidence, cut=cut.name)
    recording.finish()
    rig.begin()
    if not failures:
        return tally(title, [survey])
    is_torn, _ = simplest = min(failures)
    if is_torn:
        raise Suspicion(failures[simplest], f"{tally(title, [survey])}; how a real chip tears is not known")
    raise ContractViolation(failures[simplest], tally(title, [survey]))


def _judged(rig: Rig, judge: Judge, cut: PowerCut) -> str:
    rig.begin()
    try:
        return judge(cut)
    except RemoteError as error:
        rig.fail("the request to be accepted", error.message)
    except DeviceError as error:
        rig.blame("a reply", triage.of_error(error))


def tally(title: str, surveys: Sequence[CutSurvey]) -> str:
    """How many cuts were made in the actions that `title` names, and how many of them failed."""

    def failed(kind: int, noun: str) -> str:
        outcomes = [each for survey in surveys for each in survey.by_kind()[kind]]
        return f"{sum(each.failed for each in outcomes):,} of {count(len(outcomes), noun)}"

    tried = sum(len({each.cut.done for each in survey.outcomes}) for survey in surveys)
    operations = sum(len(survey.operations) for survey in surveys)
    places = operations + len(surveys)
    more = "" if tried == places else "; --all-cuts tries all"
    return (
        f"{title} was cut at {tried:,} of the {places:,} places around its "
        f"{count(operations, 'flash operation')}{more}. It failed after {failed(0, 'clean cut')}, "
        f"{failed(1, 'second cut')} and {failed(2, 'torn cut')}"
    )
