"""NoLan with no server, for scripts."""

import atexit
import os
from collections.abc import Coroutine, Iterator, Sequence
from typing import Any

import vllm
from vllm import RequestOutput, SamplingParams, envs
from vllm.renderers.inputs.preprocess import conversation_to_seq

from nolan_vllm.check.batch import Check, check_all
from nolan_vllm.check.questions import TEMPLATE_OPTIONS, Questions, sample_question
from nolan_vllm.config import OFFLINE, SCHEDULER, WORKER_EXTENSION
from nolan_vllm.errors import NO_FIX, Refusal, unpacked
from nolan_vllm.frontend.fields import Decoding, Fields
from nolan_vllm.frontend.images.loader import FileBytes, Loader, install, source_of
from nolan_vllm.frontend.probe import Render, probe
from nolan_vllm.frontend.prompts import Pairer, Prompts
from nolan_vllm.frontend.report import Reporter
from nolan_vllm.frontend.shapes import readable
from nolan_vllm.method.conversation import count_images, expand_parts, said_by_the_user

UNPAIRED = Prompts(Fields.model_validate({}).decoding())


def _now(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """The result of a coroutine that never waits. `asyncio.run` would fail in a notebook, whose loop is running."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value


class LLM(vllm.LLM):
    """`vllm.LLM`, whose `chat` decodes images with NoLan. Its other methods serve text, and refuse images."""

    def __init__(self, model: str, **kwargs: Any) -> None:
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        kwargs["additional_config"] = {**kwargs.get("additional_config", {}), OFFLINE: True}
        super().__init__(model, scheduler_cls=SCHEDULER, worker_extension_cls=WORKER_EXTENSION, **kwargs)
        # In a script that made a temporary folder first, Python would wait for the engine before vLLM has stopped it.
        atexit.register(self.llm_engine.engine_core._finalizer)  # type: ignore[attr-defined]
        install(self.renderer)
        self._pairer = Pairer(self.model_config, _now(probe(self.renderer, self._render())))
        self._asked: Iterator[tuple[Fields, Reporter]] = iter(())
        self._prompts = UNPAIRED
        self._checks: list[Check | None] = []  # one for each conversation of the chat that is running
        self._added: list[str] | None = None  # the requests of the chat that is running
        self._raise_refusals()

    def _raise_refusals(self) -> None:
        """Offline, vLLM drops the engine's message, finishes the batch, and hands back an empty answer."""
        stock = self.llm_engine.output_processor.process_outputs

        # The engine refuses a request in the step after it arrives, so this is before the batch's work.
        def process_outputs(outputs: list[Any], *args: Any, **kwargs: Any) -> Any:
            for output in outputs:
                for index, added in enumerate(self._added or () if output.error else ()):
                    if added in (output.request_id, output.request_id.partition("_")[2]):  # or one of its choices
                        error = unpacked(output.error.to_exception())
                        parameter = error.parameter if isinstance(error, Refusal) else None
                        raise Refusal(parameter or "messages", f"the engine refused conversation {index}: {error}")
            return stock(outputs, *args, **kwargs)

        self.llm_engine.output_processor.process_outputs = process_outputs  # type: ignore[method-assign, assignment]

    def chat(
        self,
        messages: Any,
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        *args: Any,
        nolan_mode: str | list[str | None] | None = None,
        gamma: float | list[float | None] | None = None,
        nolan_cutoff: float | list[float | None] | None = None,
        nolan_trace: bool | list[bool | None] | None = None,
        nolan_check: str | list[str | None] | None = None,
        **kwargs: Any,
    ) -> list[RequestOutput]:
        """`vllm.LLM.chat` with the server's fields, each one value or a list with one a conversation.

        Each completion gets a `nolan` attribute: a `Report`, like a choice of the server's.
        """
        count = len(conversation_to_seq(messages))
        fields = {"nolan_mode": nolan_mode, "gamma": gamma, "nolan_cutoff": nolan_cutoff, "nolan_trace": nolan_trace}
        fields["nolan_check"] = nolan_check
        columns = {name: value if isinstance(value, list) else [value] * count for name, value in fields.items()}
        for name, values in columns.items():
            if len(values) != count:
                raise Refusal(name, f"{name} must have one value a conversation ({count}), got {len(values)}")
        asked = [Fields.model_validate({name: columns[name][index] for name in fields}) for index in range(count)]
        reporters = [Reporter(each.nolan_trace, self.get_tokenizer()) for each in asked]
        self._asked = zip(asked, reporters, strict=True)
        self._added, self._checks = [], []
        try:
            results = super().chat(messages, sampling_params, *args, **kwargs)
        except Exception:
            self.llm_engine.abort_request(self._added, internal=True)
            raise
        finally:
            self._asked, self._added = iter(()), None
        for reporter, result in zip(reporters, results, strict=True):
            reporter.record(result)
        checks, self._checks = self._checks, []
        check_all(self, checks, results, [reporter.findings for reporter in reporters])
        for reporter, result in zip(reporters, results, strict=True):
            for output in result.outputs:
                output.nolan = reporter.report(output.index)  # type: ignore[attr-defined]
        return results

    def prompts(self, messages: list[Any], decoding: Decoding) -> Prompts:
        """The two prompts that a conversation would get."""
        pixels = self._with_pixels(readable(messages), Loader(self.renderer))
        return _now(self._pairer.prompts(pixels, decoding, self._render(), self.renderer.default_chat_tok_params))

    def _render(self, **options: Any) -> Render:
        async def render(messages: Any) -> Any:
            return self._preprocess_chat([messages], **options)[0]

        return render

    def _with_pixels(self, messages: list[Any], loader: Loader) -> list[Any]:
        def expand(part: Any) -> list[Any]:
            if (source := source_of(part)) is None or source.kind != "image_url":
                return [part]
            if isinstance(file := source.value, str):
                file = loader.connector.load_from_url(file, FileBytes(), fetch_timeout=envs.VLLM_IMAGE_FETCH_TIMEOUT)
            return loader.parts(file, source.detail)

        return expand_parts(messages, expand)

    def _preprocess_chat_one(self, conversation: Any, **options: Any) -> Any:  # type: ignore[override]
        # vLLM renders one conversation, adds it to the engine, and goes on to the next.
        if (asked := next(self._asked, None)) is None:
            return super()._preprocess_chat_one(conversation, **options)
        (fields, reporter), messages = asked, readable(conversation)
        if self._pairer.check and count_images(messages):
            messages = self._with_pixels(messages, Loader(self.renderer, options["mm_processor_kwargs"]))
        limits = self.renderer.default_chat_tok_params.with_kwargs(**options["tokenization_kwargs"] or {})
        decoding = fields.decoding()
        self._prompts = _now(self._pairer.prompts(messages, decoding, self._render(**options), limits))
        self._checks.append(None)
        if reporter.start(messages, decoding, fields.nolan_check, options["continue_final_message"]):
            sample: Any = sample_question(messages)
            shared = {name: options[name] for name in ("chat_template", "mm_processor_kwargs")}
            (rendered,) = self._preprocess_chat([sample], chat_template_kwargs=TEMPLATE_OPTIONS, **shared)
            questions = Questions(self.get_tokenizer(), sample, rendered)
            self._checks[-1] = Check(questions, reporter.check == "fix", said_by_the_user(messages))
        return self._prompts.primary

    def _add_request(self, prompt: Any, params: Any, *args: Any, **kwargs: Any) -> str:
        # Every method's requests pass through here.
        prompts, self._prompts = self._prompts, UNPAIRED
        if self._added is not None and (check := self._checks[-1]) and check.fix and params.structured_outputs:
            raise Refusal("nolan_check", NO_FIX)
        added = super()._add_request(prompt, prompts.params(prompt, params), *args, **kwargs)
        if self._added is not None:
            self._added.append(added)
        return added
