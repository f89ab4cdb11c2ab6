"""Chat templates that write what the published ones do for text, images and video. docs/models.md has the sources."""

LLAVA = (
    "{% for message in messages %}"
    "{{ '' if message.role == 'system' else message.role | upper + ': ' }}"
    "{% for part in message.content if part.type == 'image' %}<image>\n{% endfor %}"
    "{% for part in message.content if part.type == 'text' %}{{ part.text + ' ' }}{% endfor %}"
    "{% endfor %}ASSISTANT:"
)

GEMMA = (
    "<bos>{% set system = messages[0].content[0].text + '\n\n' if messages[0].role == 'system' else '' %}"
    "{% for message in messages if message.role != 'system' %}"
    "<start_of_turn>{{ message.role | replace('assistant', 'model') }}\n{{ system if loop.first else '' }}"
    "{% for part in message.content %}"
    "{{ '<start_of_image>' if part.type == 'image' else part.text | trim }}"
    "{% endfor %}<end_of_turn>\n"
    "{% endfor %}<start_of_turn>{{ 'model\n' }}"
)


def chatml(image, video, system=""):
    opening = f"<|im_start|>system\n{system}<|im_end|>\n" if system else ""
    return (
        f"{{% set opening, media = {opening!r}, { ({'image': image, 'video': video})!r} %}}"
        "{{ '' if messages[0].role == 'system' else opening }}"
        "{% for message in messages %}<|im_start|>{{ message.role }}\n"
        "{% for part in message.content %}{{ media[part.type] or part.text }}{% endfor %}<|im_end|>\n"
        "{% endfor %}<|im_start|>{{ 'assistant\n' }}"
    )


QWEN_MEDIA = [f"<|vision_start|><|{kind}_pad|><|vision_end|>" for kind in ("image", "video")]
QWEN2 = chatml(*QWEN_MEDIA, system="You are a helpful assistant.")
QWEN3 = chatml(*QWEN_MEDIA)
INTERNVL = chatml("<image>\n", "<video>\n")
INTERNVL_HF = chatml("<IMG_CONTEXT>\n", "<video>\n")
