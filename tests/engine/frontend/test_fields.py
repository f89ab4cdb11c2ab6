import pytest
from hypothesis import given
from hypothesis import strategies as st

from nolan_vllm.frontend.fields import OFF, Fields
from nolan_vllm.method.modes import DEFAULT_MODE, MODES

fields = st.builds(
    Fields,
    nolan_mode=st.sampled_from([None, *MODES]),
    gamma=st.sampled_from([None, 0, 0.5, 10]),
    nolan_cutoff=st.sampled_from([None, 0, 0.3]),
)


@given(fields, fields)
def test_a_request_gets_what_it_names_whatever_the_servers_defaults(request, defaults):
    decoding = request.decoding(defaults)
    if request.nolan_mode == "off" or request.gamma == 0:
        assert decoding == OFF
    elif request.nolan_mode or request.gamma:
        assert decoding.mode != "off" and decoding.gamma > 0
        assert request.nolan_mode in (None, decoding.mode) and request.gamma in (None, decoding.gamma)
        assert request.nolan_cutoff in (None, decoding.cutoff)


@pytest.mark.parametrize(
    ("asked", "defaults", "applied"),
    [
        ({"nolan_mode": "plus"}, {}, ("plus", 0.8, 0.1)),
        ({"nolan_mode": "base"}, {}, ("base", 1, 0.1)),
        ({"nolan_mode": "m3id"}, {}, ("m3id", 1, 0)),
        ({}, {"nolan_mode": "base", "gamma": 2, "nolan_cutoff": 0}, ("base", 2, 0)),
        ({}, {"nolan_mode": "off"}, ("off", 0, 0)),
        ({}, {"gamma": 0}, ("off", 0, 0)),
        ({"gamma": 2}, {"nolan_mode": "off"}, (DEFAULT_MODE, 2, 0.1)),
    ],
)
def test_what_a_request_leaves_out_comes_from_the_server_then_from_the_mode(asked, defaults, applied):
    assert tuple(Fields(**asked).decoding(Fields(**defaults)).model_dump().values()) == applied
