"""An answer that follows a schema. With `nolan serve` running: python examples/structured.py [PHOTO]"""

from typing import Literal

from pydantic import BaseModel
from setting import client, image, model


class Scene(BaseModel):
    subject: Literal["person", "animal", "vehicle", "food", "drink", "other"]


messages = [{"role": "user", "content": [image, {"type": "text", "text": "What is the subject? Answer in JSON."}]}]
answer = client.chat.completions.parse(model=model, messages=messages, temperature=0, response_format=Scene)
print(answer.choices[0].message.parsed)
