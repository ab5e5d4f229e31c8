"""What exploring says of the loops from public bug reports, and of their corrected twins."""

import public_bugs as bugs
import pytest
from test_explore import series_of

from replay.drill.exploring import Exploration
from replay.drill.runs import Baseline

# The rule and the sequence that name each loop's bug.
TRUE_CAUSES = {
    bugs.EndsAfterACallWithBlankThinking: ("turns-unplayed", "(thinking+call)"),
    bugs.RepeatsOneCallForever: ("loop-unbounded", "101x-call"),
    bugs.SendsAFailureAsASuccess: ("error-not-flagged", "unknown-tool"),
    bugs.GoesOnAfterItsLimit: ("loop-unbounded", "101x-call"),
    bugs.TakesNewStopReasonsForTheEnd: ("pause-turn-abandoned", "open-server-call"),
    bugs.ReadsBlocksByPosition: ("loop-crashed", "(redacted-thinking+text)"),
    bugs.ExpectsOnlyText: ("loop-crashed", "thinking"),
    bugs.NeverRetriesARateLimit: ("error-not-retried", "rate-limited"),
    bugs.TakesAnErrorForTheEnd: ("fault-ignored", "overloaded"),
    bugs.ReadsTheStopFlagOnlyBetweenQuestions: ("interrupt-ignored", "(call+interrupt), call"),
    bugs.StopsOnlyTheDisplay: ("interrupt-ignored", "(call+interrupt), call"),
    bugs.HasNoLimit: ("loop-unbounded", "101x-call"),
    bugs.SendsTheModelBackForever: ("request-cap", "first-look"),
    bugs.HandsOnAListOfBlocks: ("loop-crashed", "thinking"),
    bugs.TakesTheFirstBlockWithoutTools: ("loop-crashed", "(side-request+thinking+text)"),
    bugs.SortsErrorsByAnEmptyText: ("error-not-retried", "overloaded"),
    bugs.NeverRetriesAnOverload: ("error-not-retried", "overloaded"),
    bugs.TurnsAnInterruptIntoAResult: ("interrupt-ignored", "(call+interrupt), call"),
}
# No request shows the first bug, and the second needs a sub-agent that is at work when Ctrl-C comes.
NOT_FOUND = [bugs.SkipsTheHookAfterASilentEnd, bugs.LeavesItsSubAgentRunning]
# Advice that twins get beside `cache-not-used`. A sub-agent's late request looks like a next question, and the loop
# that wraps up does pass on last words that `max_tokens` cut off.
OTHER_ADVICE = {bugs.Delegates: "history-lost", bugs.WrapsUp: "fault-ignored"}


def causes_of(loop, count):
    series = series_of(loop, tuple(bugs.HANDLERS))
    if (look := series.run()).fails_every_scenario:
        return [(finding.rule, look.name) for finding in look.failures], []
    exploration = Exploration(series, look, 0)
    exploration.explore(count)
    found = exploration.discoveries(Baseline(None))
    return [[(cause.symptom.rule, cause.name) for cause in causes] for causes in (found.failures, found.advice)]


def test_every_report_is_counted():
    assert len(bugs.REPORTS) == 20
    assert set(bugs.REPORTS) == {*TRUE_CAUSES, *NOT_FOUND}


@pytest.mark.slow
@pytest.mark.parametrize("loop", TRUE_CAUSES, ids=lambda loop: loop.__name__)
def test_200_sequences_name_the_true_cause(loop):
    failures, advice = causes_of(loop, 200)
    assert TRUE_CAUSES[loop] in failures + advice


@pytest.mark.slow
@pytest.mark.parametrize("twin", dict.fromkeys(map(bugs.twin_of, bugs.REPORTS)), ids=lambda loop: loop.__name__)
def test_200_sequences_find_no_bug_in_a_twin(twin):
    failures, advice = causes_of(twin, 200)
    assert failures == []
    assert {rule for rule, _ in advice} <= {"cache-not-used", OTHER_ADVICE.get(twin)}
