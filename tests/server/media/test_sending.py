import asyncio
from types import SimpleNamespace
from unittest.mock import patch

import torch
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange

from nolan_server.media import sending


def test_an_image_is_sent_once_until_the_engine_may_have_dropped_it():
    sent = []

    async def stock(request):
        sent.append([image.data is not None for image in request.mm_features])

    media = SimpleNamespace(multimodal_config=SimpleNamespace(mm_processor_cache_gb=900 / 2**29))
    core = SimpleNamespace(add_request_async=stock)
    with patch.object(sending, "engine_receiver_cache_from_config", id):
        sending.Sender(SimpleNamespace(vllm_config=0, model_config=media, engine_core=core, renderer=SimpleNamespace()))
    for names in ("a", "ab", "c", "a"):  # there is room for two
        images = [MultiModalFeatureSpec(torch.zeros(100), "image", name, PlaceholderRange(0, 1)) for name in names]
        for image in images:
            image.mm_hash = image.identifier
        asyncio.run(core.add_request_async(SimpleNamespace(mm_features=images)))
    assert sent == [[True], [False, True], [True], [True]]
