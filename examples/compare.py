"""One photograph, described plainly and with NoLan. With `nolan serve` running: python examples/compare.py [PHOTO]"""

from setting import client, image, model

messages = [{"role": "user", "content": [image, {"type": "text", "text": "Describe this image in detail."}]}]
for mode in ("off", "floor"):
    answer = client.chat.completions.create(
        model=model, messages=messages, temperature=0, max_tokens=64, extra_body={"nolan_mode": mode}
    )
    print(f"{answer.choices[0].nolan['mode']}: {answer.choices[0].message.content}\n")
