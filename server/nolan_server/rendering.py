"""Rendering a request's two prompts with vLLM's renderer."""

from copy import copy
from typing import Any

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.renderers.online_renderer import OnlineRenderer

from nolan_server.errors import as_refusal
from nolan_vllm import prior
from nolan_vllm.plan import Plan


async def probe(renderer: OnlineRenderer) -> prior.PriorCheck | None:
    if not prior.takes_images(renderer.model_config):
        return None
    request = ChatCompletionRequest.model_validate({"messages": []})
    prompts = [
        (await renderer.preprocess_chat(request, messages))[1][0]
        for messages in (prior.probe(), prior.without_images(prior.probe()))
    ]
    return prior.PriorCheck(renderer.model_config, renderer.renderer.get_tokenizer(), *prompts)


def pair_renderer(stock: OnlineRenderer, check: prior.PriorCheck | None, plan: Plan) -> OnlineRenderer:
    """A renderer for one request, which leaves the prior's prompt in its plan."""

    # Chat and Responses both render through `preprocess_chat`.
    async def preprocess_chat(request: Any, messages: list[Any], *, parser: Any = None, **kwargs: Any) -> Any:
        with as_refusal("messages"):
            messages = prior.listed(messages)
        if check is None:
            prior.check_no_images(stock.model_config, messages)
        prior_prompt = None
        if check and (prior_messages := plan.prior_messages(messages)):
            _, (prior_prompt,) = await stock.preprocess_chat(request, prior_messages, **kwargs)
            plan.check_prior(check, prior_prompt)
        conversation, (prompt,) = await stock.preprocess_chat(request, messages, parser=parser, **kwargs)
        plan.pair(prompt, prior_prompt, request.build_tok_params(stock.model_config))
        return conversation, [prompt]

    # Before that, Responses turns its items into messages, and trips over those that it does not expect.
    async def render_responses(*args: Any, **kwargs: Any) -> Any:
        with as_refusal("input"):
            return await type(stock).render_responses(renderer, *args, **kwargs)

    renderer = copy(stock)
    renderer.render_responses = render_responses  # type: ignore[method-assign]
    renderer.preprocess_chat = preprocess_chat  # type: ignore[method-assign, assignment]
    return renderer
