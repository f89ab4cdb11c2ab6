import pytest
from PIL import Image

from benchmarks.support.photos import encoded
from nolan_vllm.frontend.images import pdf, pixels


@pytest.mark.parametrize("size", [(640, 480), (1152, 800), (1240, 1754)])
def test_a_scan_at_our_resolution_keeps_its_size(size):
    scan = encoded(Image.new("RGB", size), "PDF", resolution=pdf.DPI)
    assert [page.size for page in pixels.pages(pdf.as_tiff(scan, 1))] == [size]
