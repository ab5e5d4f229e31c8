"""A stored message as the answer to one request: its model, usage, stop details and container expiry."""

from __future__ import annotations

from dataclasses import replace

from ..cassette.scripted import scripted_id
from ..protocol.blocks import is_summary, of_type
from ..protocol.clouds import Platform
from ..protocol.exchange import Exchange
from ..protocol.models import dated_id
from ..protocol.times import seconds_of, timestamp
from ..protocol.traffic import Answer
from ..protocol.usage import diagnose, is_made_up, served_usage, simulated_usage
from ..protocol.values import Json, as_dict, as_list, as_text, compact
from ..rules.models import credit_status
from ..rules.thinking import input_transformations

_CONTAINER_SECONDS = 3600
# A response that was recorded this recently is served exactly as it was.
_FRESH_SECONDS = 120
_CUTTING = ("max_tokens", "server_timeout")
_RESUMABLE = (*_CUTTING, "pause_turn", "refusal")


def _container(container: Json, now: float, recorded_at: float | None) -> Json:
    """The container with as long to live as it had when it was recorded, so that a cassette does not age."""
    try:
        lifetime = seconds_of(as_text(container.get("expires_at"))) - (recorded_at or 0.0)
    except ValueError:
        lifetime = 0.0
    if recorded_at is not None and abs(now - recorded_at) < _FRESH_SECONDS < lifetime:
        return container
    return container | {"expires_at": timestamp(now + (lifetime if 0 < lifetime < 31 * 86400 else _CONTAINER_SECONDS))}


def _has_beta(exchange: Exchange, name: str) -> bool:
    """Whether the request has the beta, of whatever date."""
    return any(beta.startswith(name) for beta in exchange.envelope.betas or ())


def _resumes(exchange: Exchange) -> bool:
    return as_dict(exchange.params.data.get("resumption")).get("type") == "enabled"


def _earns_credit(exchange: Exchange) -> bool:
    is_asked_for = _has_beta(exchange, "fallback-credit") or _has_beta(exchange, "server-side-fallback-2026-07-01")
    return is_asked_for and exchange.params.model.fallback_targets != () and not exchange.envelope.is_batch


def _stop_details(message: Json, exchange: Exchange) -> Json | None:
    """`stop_details`, with the token that the request asks for: to resume, or to retry a refusal on another model."""
    params, reason = exchange.params, message.get("stop_reason")
    token = scripted_id("Et", as_text(message.get("id")), 78)
    details: Json = {}
    if reason and _resumes(exchange):
        details = {"type": reason}
        if reason in _RESUMABLE:
            kind = "available_on_other_model" if reason == "refusal" else "available"
            details["resumption"] = {"type": kind, "token": token}
    elif reason == "refusal" and _earns_credit(exchange):
        can_go_on = bool(of_type(message["content"], "text")) and not (params.forces_tool or params.output_format)
        details = {"fallback_credit_token": token, "fallback_has_prefill_claim": can_go_on}
    return details | as_dict(message.get("stop_details")) or None


def _as_requested(message: Json, exchange: Exchange) -> Json:
    """The fields that a script leaves out because they follow from the request."""
    fields = exchange.params.data
    added: Json = {"stop_details": _stop_details(message, exchange)}
    if message.get("stop_reason") == "stop_sequence" and not message.get("stop_sequence"):
        added["stop_sequence"] = next(iter(as_list(fields.get("stop_sequences"))), None)
    if fields.get("context_management") and "context_management" not in message:
        added["context_management"] = {"applied_edits": []}
    if _resumes(exchange) and "incomplete_content" not in message:
        added["incomplete_content"] = []
    if _has_beta(exchange, "thinking-binding-controls") and "input_transformations" not in message:
        added["input_transformations"] = input_transformations(exchange)
    if fields.get("compaction"):
        signed = {"signature": scripted_id("Ec", as_text(message.get("id")), 78)}
        added["content"] = [signed | block if is_summary(block) else block for block in message["content"]]
    return added


def _without_unfinished_call(answer: Answer, *, stream: bool) -> Answer:
    """The answer to a request with resumption on, where a call that was cut off is no part of `content`.

    The API need not show such a block, and a stream does not: the resumed stream would have to go on from it.
    """
    if answer.stop_reason not in _CUTTING or not of_type(answer.content[-1:], "tool_use") or not is_made_up(answer):
        return answer
    *whole, call = answer.content
    partial_json = as_dict(answer.stream.get("partial_json")).get(str(len(whole)), compact(call["input"])[:-1])
    incomplete = {"type": "incomplete_tool_use", "tool_use_id": call["id"], "name": call["name"]}
    shown = [] if stream else [incomplete | {"partial_json": partial_json}]
    return replace(answer, body=answer.message | {"content": whole, "incomplete_content": shown}, stream={})


def _model_of_answer(exchange: Exchange) -> str:
    """The model that the answer names. A cloud gives the API's id, and not its own."""
    params = exchange.params
    on_cloud = params.model.dated_id if exchange.envelope.platform is not Platform.API else ""
    return on_cloud or dated_id(params.model_id, params.models)


def as_served(answer: Answer, exchange: Exchange, *, simulate: bool) -> Answer:
    """The answer to an exchange that has its `cache_use`. With `simulate`, recorded usage gives way to the model's."""
    if _resumes(exchange):
        answer = _without_unfinished_call(answer, stream=exchange.params.stream)
    message = dict(answer.message)
    if is_made_up(answer):
        message |= _as_requested(message, exchange)
        # That is the script's word, and not the API's.
        message.pop("files", None)
    message.setdefault("model", _model_of_answer(exchange))
    message["usage"] = served_usage(exchange, answer) | (simulated_usage(exchange, answer) if simulate else {})
    if exchange.envelope.is_batch:
        message["usage"]["service_tier"] = "batch"
    elif is_made_up(answer) and (status := credit_status(exchange)):
        message["usage"].setdefault("fallback_credit", {"status": status})
    if exchange.params.data.get("diagnostics") and (simulate or "diagnostics" not in message):
        message["diagnostics"] = diagnose(exchange)
    if container := as_dict(message.get("container")):
        message["container"] = _container(container, exchange.time or 0.0, answer.recorded_at)
    # A thread is continued by this id, so it must name one response.
    if exchange.thread and as_text(message.get("id")) in exchange.issued.by_message_id:
        message["id"] = scripted_id("msg_01", f"again/{exchange.number}")
    return replace(answer, body=message)


def as_counted(answer: Answer, exchange: Exchange) -> Answer:
    """A token count, with the count before context editing if that is on. The fake edits nothing, so they are equal."""
    tokens = as_dict(answer.body).get("input_tokens")
    if tokens is None or exchange.recorded or not exchange.params.data.get("context_management"):
        return answer
    return replace(answer, body={"context_management": {"original_input_tokens": tokens}} | answer.body)
