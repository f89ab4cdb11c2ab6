# /// script
# dependencies = ["anthropic", "langchain-openai", "litellm", "pydantic-ai-slim[openai]"]
# ///
"""A two-turn chat about a picture and a structured answer, through each client at its defaults.

uv run examples/clients/python_clients.py PHOTO.jpg [URL]
"""

import base64
import sys
from pathlib import Path
from typing import Literal

import anthropic
import litellm
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

MODEL, KEY = "HuggingFaceTB/SmolVLM-500M-Instruct", "none"
PHOTO, URL = Path(sys.argv[1]).read_bytes(), (sys.argv[2:] or ["http://127.0.0.1:8000"])[0]
DATA = base64.b64encode(PHOTO).decode()
FIRST, SECOND = "What drink is this? Answer with one word.", "What is it in? Answer with one word."
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{DATA}"}}
QUESTION = [IMAGE, {"type": "text", "text": FIRST}]


class Drink(BaseModel):
    name: Literal["coffee", "beer", "juice"]


def with_litellm() -> tuple[object, ...]:
    def ask(messages: list, **fields: object) -> litellm.Message:
        reply = litellm.completion(f"openai/{MODEL}", messages, api_base=f"{URL}/v1", api_key=KEY, **fields)
        return reply.choices[0].message

    first = ask(start := [{"role": "user", "content": QUESTION}])
    second = ask([*start, first, {"role": "user", "content": SECOND}])
    return first.content, second.content, Drink.model_validate_json(ask(start, response_format=Drink).content)


def with_langchain() -> tuple[object, ...]:
    model, start = ChatOpenAI(model=MODEL, base_url=f"{URL}/v1", api_key=KEY), [HumanMessage(QUESTION)]
    first = model.invoke(start)
    second = model.invoke([*start, first, HumanMessage(SECOND)])
    return first.content, second.content, model.with_structured_output(Drink).invoke(start)


def with_pydantic_ai() -> tuple[object, ...]:
    agent = Agent(OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=f"{URL}/v1", api_key=KEY)))
    first = agent.run_sync(start := [BinaryContent(PHOTO, media_type="image/jpeg"), FIRST])
    second = agent.run_sync(SECOND, message_history=first.all_messages())
    return first.output, second.output, agent.run_sync(start, output_type=Drink).output


def with_anthropic() -> tuple[object, ...]:
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": DATA}}
    messages = [{"role": "user", "content": [image, {"type": "text", "text": FIRST}]}]
    reply = anthropic.Anthropic(base_url=URL, api_key=KEY).messages.create(
        model=MODEL, max_tokens=64, messages=messages
    )
    return reply.content[0].text, reply.nolan


for client in (with_litellm, with_langchain, with_pydantic_ai, with_anthropic):
    print(client.__name__.removeprefix("with_"), client())
