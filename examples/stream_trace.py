"""How much the image mattered to each token. With `nolan serve` running: python examples/stream_trace.py [PHOTO]"""

from setting import client, image, model

messages = [{"role": "user", "content": [image, {"type": "text", "text": "What is in this picture?"}]}]
stream = client.chat.completions.create(
    model=model, messages=messages, temperature=0, max_tokens=32, stream=True, extra_body={"nolan_trace": True}
)
for chunk in stream:
    for entry in chunk.choices[0].nolan["tokens"]:
        print(f"{entry['divergence']:5.2f} nats  {entry['token']!r}")
