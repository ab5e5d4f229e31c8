"""Measures the token estimator and the cache model against a folder of real recordings.

    python scripts/measure_tokens.py FOLDER [--fit]

Each subfolder counts as one source. `--fit` prints the table `FITTED` of replay/protocol/tokens.py.
"""

import argparse
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import mean, median, quantiles
from typing import NamedTuple
from unittest.mock import patch

from replay.cassette.files import read_if_recording
from replay.checking.files import files_under
from replay.protocol import tokens
from replay.protocol.blocks import type_of
from replay.protocol.exchange import prompt_weight
from replay.protocol.history import Histories, remembered_facts, with_inner_blocks
from replay.protocol.params import Params
from replay.protocol.traffic import ABSENT
from replay.protocol.usage import recorded_usage, total_input
from replay.rules.judge import Judge
from replay.rules.rulebook import Rulebook
from replay.settings import Settings

PLAIN_BLOCKS = {"text", "tool_use", "tool_result"}
NO_TOOLS, TOOLS, OUTPUT = "input, text only", "input, with client tools", "output, text only"
OTHER = "input, with files, thinking blocks or server tools"
LONG = 1000


def load(folder):
    """The interactions of each recording, by its path in the folder."""
    index = json.loads((folder / "index.json").read_text()) if (folder / "index.json").exists() else {}
    recordings = {}
    for file in map(Path, files_under([str(folder)])):
        name = file.relative_to(folder).as_posix()
        # A file that was edited after recording proves nothing about the API.
        if "likely_edited" not in index.get(name, {}).get("features", ()) and (recording := read_if_recording(file)):
            recordings[name] = [found for found in recording.interactions() if found.body is not ABSENT]
    return recordings


def judged(interactions):
    judge = Judge(Rulebook(Settings()))
    for interaction in interactions:
        judge.observe(interaction)
    judge.finish()
    return judge


class Sample(NamedTuple):
    source: str
    kind: str
    exchange: object
    tokens: int

    def estimate(self):
        """From scratch, since an exchange keeps the weights that it was built with."""
        exchange, params = self.exchange, Params(self.exchange.params.data)
        if self.kind == OUTPUT:
            return (tokens.PER_REQUEST + sum(map(tokens.block_weight, exchange.content))) * params.token_scale
        remembered_facts.cache_clear()
        histories = Histories()
        return prompt_weight(params, histories.extend(histories.empty, exchange.prefix.messages())) * params.token_scale


def _input_kind(exchange):
    params = exchange.params
    blocks = [block for prefix in exchange.prefix.backwards() for block in prefix.message.blocks]
    is_plain = {type_of(inner) for block in blocks for inner in with_inner_blocks(block)} <= PLAIN_BLOCKS
    if not is_plain or any("input_schema" not in tool or tool.get("defer_loading") for tool in params.tools):
        return OTHER
    return TOOLS if params.tools else NO_TOOLS


def samples_of(recordings):
    """Distinct requests whose total is that of the prompt alone, and distinct responses of text alone."""
    samples = {}
    for name, interactions in recordings.items():
        source = name.partition("/")[0]
        for exchange in judged(interactions).transcript.exchanges:
            usage, params, kinds = recorded_usage(exchange.answer), exchange.params, set(map(type_of, exchange.content))
            # Server tools and compaction go over the prompt several times, or over another one.
            if not total_input(usage) or not kinds <= PLAIN_BLOCKS | {"thinking", "redacted_thinking"}:
                continue
            prompt = (params.model_id, params.tools_end[0], params.system_end[0], exchange.prefix.digest)
            samples[(*prompt, total_input(usage))] = Sample(source, _input_kind(exchange), exchange, total_input(usage))
            if kinds == {"text"} and exchange.stop_reason == "end_turn" and not params.thinking:
                samples[params.model_id, str(exchange.content)] = Sample(
                    source, OUTPUT, exchange, usage["output_tokens"]
                )
    return [sample for sample in samples.values() if sample.tokens]


def linear_form(samples):
    """An estimate is linear in `FITTED`, so the estimator itself gives each sample's constant and features."""

    def estimates(**table):
        with patch.dict(tokens.FITTED, dict.fromkeys(tokens.FITTED, 0.0) | table):
            return [sample.estimate() for sample in samples]

    constants = estimates()
    columns = {name: estimates(**{name: 1.0}) for name in tokens.FITTED}
    return [
        (sample, constant, {name: x for name in columns if abs(x := columns[name][row] - constant) > 1e-9})
        for row, (sample, constant) in enumerate(zip(samples, constants, strict=True))
    ]


def predict(table, constant, features):
    return constant + sum(table[name] * value for name, value in features.items())


def fit(rows):
    """Least absolute relative error with no negative weight, by reweighted least squares."""
    # A suite that sends much the same prompt fifty times is not fifty pieces of evidence.
    groups = [(sample.source, sample.kind, sample.tokens.bit_length()) for sample, _, _ in rows]
    sizes, table = Counter(groups), dict.fromkeys(tokens.FITTED, 0.0)
    for _ in range(12):
        gram, target = {name: Counter() for name in table}, Counter()
        for (sample, constant, features), group in zip(rows, groups, strict=True):
            error = abs(predict(table, constant, features) / sample.tokens - 1)
            weight = 1 / (sizes[group] ** 0.5 * sample.tokens**2 * max(error, 0.02))
            for name, value in features.items():
                target[name] += weight * value * (sample.tokens - constant)
                for other, other_value in features.items():
                    gram[name][other] += weight * value * other_value
        for name in list(target) * 150:
            rest = sum(product * table[other] for other, product in gram[name].items() if other != name)
            table[name] = max(0.0, (target[name] - rest) / gram[name][name])
    # The held-out source may be the only one to use a model.
    prompts = [name for name in table if name.startswith("tool_prompt")]
    usual = mean([table[name] for name in prompts if name in target] or [0.0])
    return table | {name: usual for name in prompts if name not in target}


def spread(errors):
    p90 = quantiles(errors, n=10, method="inclusive")[-1] if len(errors) > 1 else max(errors, default=0.0)
    return {"n": len(errors), "median": median(errors or [0.0]), "p90": p90}


def _errors_by_kind(estimates):
    errors = {kind: [] for kind in (NO_TOOLS, TOOLS, f"input, either of these from {LONG} tokens", OUTPUT, OTHER)}
    for sample, estimate in estimates:
        errors[sample.kind].append(error := abs(estimate / sample.tokens - 1))
        if sample.kind in (NO_TOOLS, TOOLS) and sample.tokens >= LONG:
            errors[f"input, either of these from {LONG} tokens"].append(error)
    return {kind: spread(values) for kind, values in errors.items()}


def token_errors(samples):
    return _errors_by_kind((sample, sample.estimate()) for sample in samples)


def fitted_rows(rows, without=None):
    return [row for row in rows if row[0].kind != OTHER and row[0].source != without]


def held_out_errors(rows):
    """Each source is estimated with a table that was fitted on all the others."""
    tables = {source: fit(fitted_rows(rows, source)) for source in {sample.source for sample, _, _ in rows}}
    return _errors_by_kind((sample, predict(tables[sample.source], *form)) for sample, *form in rows)


class Prediction(NamedTuple):
    place: str
    is_first: bool
    continues: bool
    recorded: int
    simulated: int


def _blinded(interaction, sees_responses):
    """The model must not see how the API split the total."""
    if interaction.answer is None or not interaction.answer.message:
        return interaction
    usage = {"input_tokens": total_input(recorded_usage(interaction.answer)), "output_tokens": 1}
    message = interaction.answer.message | {"usage": usage} | ({} if sees_responses else {"content": []})
    return replace(interaction, answer=replace(interaction.answer, body=message))


def predictions_of(recordings, *, sees_responses):
    """For each answered request with a marker. Every recording starts with an empty cache."""
    predictions = []
    for name, interactions in recordings.items():
        blind = judged([_blinded(interaction, sees_responses) for interaction in interactions]).transcript.exchanges
        for real, guess in zip(judged(interactions).transcript.exchanges, blind, strict=True):
            if real.markers and total_input(usage := recorded_usage(real.answer)):
                kind = real.previous is None, real.echoed is not None
                read = usage.get("cache_read_input_tokens") or 0
                predictions.append(Prediction(f"{name}, request {real.number}", *kind, read, guess.cache_use.read))
    return predictions


def cache_scores(predictions):
    sets = {
        "continues a conversation": [p for p in predictions if p.continues],
        "follows any request of its file": [p for p in predictions if not p.is_first],
        "any marked request": predictions,
    }
    return {
        name: {
            "n": len(chosen),
            "hits": sum(bool(p.recorded) for p in chosen),
            "wrong": [p.place for p in chosen if bool(p.recorded) != bool(p.simulated)],
            "read_error": spread([abs(p.simulated / p.recorded - 1) for p in chosen if p.recorded]),
        }
        for name, chosen in sets.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fit", action="store_true", help="print a new table of weights, and measure nothing")
    arguments = parser.parse_args()
    recordings = load(arguments.folder) if arguments.folder.is_dir() else {}
    if not (samples := samples_of(recordings)):
        parser.error(f"{arguments.folder} is not a folder of recordings with usage")
    rows = linear_form(samples)
    if arguments.fit:
        print(json.dumps({name: round(value, 2) for name, value in fit(fitted_rows(rows)).items()}, indent=4))
        return
    print("Relative error of token estimates: median / p90, then the same with each source held out")
    held_out = held_out_errors(rows)
    for kind, own in token_errors(samples).items():
        figures = (f"{errors['median']:6.1%} / {errors['p90']:5.1%}" for errors in (own, held_out[kind]))
        print(f"  {kind:52} n={own['n']:<4}", *figures)
    for sees_responses in (False, True):
        print(f"Cache hit or miss, from each request and its total{', and its response' * sees_responses}")
        for name, score in cache_scores(predictions_of(recordings, sees_responses=sees_responses)).items():
            error, right = score["read_error"], score["n"] - len(score["wrong"])
            print(
                f"  {name:32} {right} of {score['n']} right ({score['hits']} were hits);"
                f" error in tokens read: median {error['median']:.2%}, p90 {error['p90']:.1%}"
            )
            if name == "follows any request of its file":
                print(*(f"    wrong: {place}\n" for place in score["wrong"]), sep="", end="")


if __name__ == "__main__":
    main()
