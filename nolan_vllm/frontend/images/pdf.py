"""A PDF's pages as pictures. They are drawn in a child process, as a small file can ask for any amount of work."""

import io
import resource
import subprocess
import sys

DPI, LONGEST_SIDE = 150, 2176  # as much as any tiling reads
MOST_SECONDS, MOST_BYTES = 20, 2**30


def is_pdf(data: bytes) -> bool:
    return data[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"%PDF-")


def as_tiff(data: bytes, most_pages: float) -> bytes:
    """It raises ValueError with the reason."""
    command = [sys.executable, "-P", __file__, str(most_pages)]
    try:
        done = subprocess.run(command, input=data, capture_output=True, timeout=MOST_SECONDS)
    except subprocess.TimeoutExpired:
        raise ValueError(f"the PDF took over {MOST_SECONDS} s to draw; send fewer pages") from None
    if done.returncode:
        raise ValueError(done.stdout.decode(errors="replace") if done.returncode == 3 else "the PDF is too complex")
    return done.stdout


def _draw(data: bytes, most_pages: float) -> bytes:
    import pypdfium2
    from PIL import TiffImagePlugin

    try:
        document = pypdfium2.PdfDocument(data)
        document.init_forms()  # or what was typed into a form would be missing
        if len(document) > most_pages:
            raise ValueError(f"the PDF has {len(document)} pages, and the request has room for {most_pages:g} images")
        with TiffImagePlugin.AppendingTiffWriter(out := io.BytesIO()) as tiff:
            for page in document:
                # A size is rounded up, so a scan of 640 pixels would get 641, and with them more tiles.
                scale = min(DPI / 72, LONGEST_SIDE / max(page.get_size())) * (1 - 1e-6)
                page.render(scale=scale).to_pil().save(tiff, "TIFF", compression="packbits")
                tiff.newFrame()
            return out.getvalue()
    except pypdfium2.PdfiumError as error:
        raise ValueError("the PDF needs a password" if "password" in str(error) else "the PDF is damaged") from None


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    try:
        sys.stdout.buffer.write(_draw(sys.stdin.buffer.read(), float(sys.argv[1])))
    except ValueError as fault:
        sys.stdout.write(str(fault))
        sys.exit(3)
