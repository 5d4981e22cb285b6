"""Telling a picture or a PDF by its first bytes, since names and labels are often wrong."""

import re

from untildone.core.messages import File, Image

_STARTS = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}


def as_part(data: bytes, name: str = "document.pdf") -> Image | File | None:
    """None for anything that providers do not take."""
    for media_type, start in _STARTS.items():
        if re.match(start, data, re.DOTALL):
            is_image = media_type.startswith("image/")
            return Image(data, media_type) if is_image else File(data, media_type, name)
    return None
