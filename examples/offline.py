"""NoLan in a script, with no server: python examples/offline.py [MODEL]"""

import sys
from pathlib import Path

from PIL import Image
from vllm import SamplingParams

from nolan_vllm import LLM

if __name__ == "__main__":  # vLLM starts its engine in a new process, which imports this file
    llm = LLM(sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolVLM-500M-Instruct", gpu_memory_utilization=0.2)
    photo = Image.open(Path(__file__).parents[1] / "server/nolan_server/playground/static/coffee.jpg")
    content = [{"type": "image_pil", "image_pil": photo}, {"type": "text", "text": "What is this?"}]
    (result,) = llm.chat([{"role": "user", "content": content}], SamplingParams(temperature=0, max_tokens=32))
    print(f"{result.outputs[0].nolan.mode}: {result.outputs[0].text}")
