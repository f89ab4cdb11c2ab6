"""Each family, and the exact prompts that it must make of the conversations in `conversations.py`.

In a prompt, [[this]] is the primary's alone and ((this)) is the prior's alone.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.resources import files

from tests.models.tiny import checkpoints
from tests.models.tiny.internvl import internvl
from tests.models.tiny.qwen_vl import qwen_vl


@dataclass
class Family:
    save: Callable
    prompts: dict[str, str]
    options: dict = field(default_factory=dict)  # for the engine
    size: tuple[int, int] = (112, 84)  # of an image

    def primary(self, conversation):
        return re.sub(r"\[\[|\]\]|\(\(.*?\)\)", "", self.prompts[conversation], flags=re.DOTALL)

    def prior(self, conversation):
        return re.sub(r"\(\(|\)\)|\[\[.*?\]\]", "", self.prompts[conversation], flags=re.DOTALL)


def chatml(image, video=None, system=""):
    user, assistant, end = "<|im_start|>user\n", "<|im_start|>assistant\n", "<|im_end|>\n"
    prompts = {
        "image": f"{system}{user}[[{image}]]What is this?{end}{assistant}",
        "several": f"<|im_start|>system\nBe brief.{end}{user}Compare.[[{image}{image}]]{end}{assistant}Alike.{end}"
        f"{user}[[{image}]]{end}{assistant}",
    }
    return prompts | ({"video": prompts["image"].replace(image, video)} if video else {})


QWEN = "<|vision_start|><|image_pad|><|vision_end|>", "<|vision_start|><|video_pad|><|vision_end|>"
QWEN2 = chatml(*QWEN, system="<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n")
LLAVA = {
    "image": "USER: [[<image>\n]]What is this? ASSISTANT:",
    "several": "Be brief. USER: [[<image>\n<image>\n]]Compare. ASSISTANT: Alike. USER: [[<image>\n]](( ))ASSISTANT:",
}
LLAVA_IN_THE_PAPER = {
    "image": "<s> A chat between a curious human and an artificial intelligence assistant. The assistant gives "
    "helpful, detailed, and polite answers to the human's questions. USER: [[<image>\n]]What is this? ASSISTANT:",
    "several": "<s> Be brief. USER: [[<image>\n<image>\n]]Compare. ASSISTANT: Alike.</s>USER: [[<image>]] ASSISTANT:",
}
GEMMA = {
    "image": "<bos><start_of_turn>user\n[[<start_of_image>]]What is this?<end_of_turn>\n<start_of_turn>model\n",
    "several": "<bos><start_of_turn>user\nBe brief.\n\nCompare.[[<start_of_image><start_of_image>]]<end_of_turn>\n"
    "<start_of_turn>model\nAlike.<end_of_turn>\n"
    "<start_of_turn>user\n[[<start_of_image>]]<end_of_turn>\n<start_of_turn>model\n",
}
QWEN_VL = {
    "image": "[[<img></img>]]What is this? Answer:",
    "several": "Be brief.\nCompare.[[<img></img><img></img>]] Answer: Alike.\n[[<img></img>]] Answer:",
}
SMOLVLM = {
    "image": "<|im_start|>User:[[<image>]](( ))What is this?<end_of_utterance>\nAssistant:",
    "several": "<|im_start|>System: Be brief.<end_of_utterance>\nUser: Compare.[[<image><image>]]<end_of_utterance>\n"
    "Assistant: Alike.<end_of_utterance>\nUser:[[<image>]](( ))<end_of_utterance>\nAssistant:",
}

FAMILIES = {
    "llava": Family(checkpoints.llava, LLAVA),
    "llava_in_the_paper": Family(
        checkpoints.llava, LLAVA_IN_THE_PAPER, {"chat_template": str(files("nolan_vllm.models") / "llava.jinja")}
    ),
    "qwen2_vl": Family(checkpoints.qwen2_vl, QWEN2),
    "qwen2_5_vl": Family(checkpoints.qwen2_5_vl, QWEN2),
    "qwen3_vl": Family(checkpoints.qwen3_vl, chatml(*QWEN)),
    "gemma3": Family(checkpoints.gemma3, GEMMA),
    # vLLM resizes with Pillow here and the reference with torch, so these images need no resizing.
    "internvl": Family(internvl, chatml("<IMG_CONTEXT>\n"), {"trust_remote_code": True}, (56, 56)),
    "internvl_hf": Family(checkpoints.internvl_hf, chatml("<IMG_CONTEXT>\n", "<video>\n"), size=(56, 56)),
    "instructblip": Family(checkpoints.instructblip, {"image": "What is this?"}),
    "qwen_vl": Family(qwen_vl, QWEN_VL),
    "smolvlm": Family(checkpoints.smolvlm, SMOLVLM),
}
# These share Qwen3-VL's prompts and images, and differ in their decoder.
DECODERS = {name: Family(getattr(checkpoints, name), chatml(QWEN[0])) for name in ("qwen3_vl_moe", "qwen3_5")}
