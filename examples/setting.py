"""What the examples share: a client for the server, and the photograph on the command line or a sample."""

import base64
import os
import sys
from pathlib import Path

from openai import OpenAI

SAMPLE = Path(__file__).parents[1] / "server/nolan_server/playground/static/coffee.jpg"

data = base64.b64encode(Path(sys.argv[1] if sys.argv[1:] else SAMPLE).read_bytes()).decode()
image = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{data}"}}
client = OpenAI(base_url=os.getenv("NOLAN_URL", "http://127.0.0.1:8000/v1"), api_key=os.getenv("VLLM_API_KEY", "none"))
model = client.models.list().data[0].id
