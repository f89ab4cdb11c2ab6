"""Tool calls on a server that has no tool parser. A grammar is enough for a call that the request demands."""

from functools import cache
from typing import Any

from vllm.parser.abstract_parser import DelegatingParser
from vllm.tool_parsers import ToolParser

from nolan_vllm.errors import Refusal


@cache
def _with_grammar(reasoning: Any) -> type:
    return type(
        "GrammarParser", (DelegatingParser,), {"reasoning_parser_cls": reasoning, "tool_parser_cls": ToolParser}
    )


def parser_for(request: Any, renderer: Any) -> Any:
    stock = renderer.parser
    parses_tools = (stock and stock.tool_parser_cls) or renderer.use_harmony or renderer.renderer.is_mistral_tokenizer
    if parses_tools or not calls_tools(request):
        return stock
    if request.tool_choice == "auto":
        raise Refusal(
            "tool_choice",
            'this model cannot choose tools by itself; name a tool in tool_choice, or set it to "required". '
            "(Serve a model that was trained for tools with --enable-auto-tool-choice and --tool-call-parser.)",
        )
    return _with_grammar(stock and stock.reasoning_parser_cls)


def calls_tools(request: Any) -> bool:
    return bool(vars(request).get("tools")) and request.tool_choice not in (None, "none")
