"""Turning slices into pictures, with numpy alone so that the base install can."""

import base64
import struct
import zlib

import numpy as np

#: From half the volume, through no change, to twice the volume.
JACOBIAN_COLOURS = np.array([(33, 102, 172), (146, 197, 222), (247, 247, 247), (244, 165, 130), (178, 24, 43)])
FOLD_COLOUR = (0, 255, 0)
_EDGE_COLOUR = (255, 72, 0, 240)
_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}


def grey(values: np.ndarray) -> np.ndarray:
    return np.rint(values * 255).astype(np.uint8)[..., None]


def edges(values: np.ndarray) -> np.ndarray:
    """Thin lines along the strongest gradients, on a clear ground."""
    for axis in (0, 1, 0, 1, 0, 1):
        values = (np.roll(values, 1, axis) + 2 * values + np.roll(values, -1, axis)) / 4
    down, across = np.gradient(values)
    strength = np.hypot(down, across)
    direction = np.rint(np.arctan2(down, across) / (np.pi / 4)) % 4
    ridge = np.zeros(values.shape, bool)
    for index, step in enumerate(np.array([(0, 1), (1, 1), (1, 0), (1, -1)])):
        ahead, behind = np.roll(strength, step, (0, 1)), np.roll(strength, -step, (0, 1))
        ridge |= (direction == index) & (strength >= ahead) & (strength > behind)
    ridge &= strength > 0.22 * np.sort(strength, axis=None)[-strength.size // 100]
    return ridge[..., None] * np.array(_EDGE_COLOUR, np.uint8)


def jacobian_colours(ratio: np.ndarray, anatomy: np.ndarray) -> np.ndarray:
    """The anatomy shades the colours, and hides them in the background."""
    position = np.log2(np.maximum(ratio, 1e-3))
    stops = np.linspace(-1, 1, len(JACOBIAN_COLOURS))
    colours = np.stack([np.interp(position, stops, channel) for channel in JACOBIAN_COLOURS.T], -1)
    colours *= np.interp(anatomy, (0, 0.08, 1), (0, 0.7, 1))[..., None]
    colours[(ratio <= 0) & (anatomy > 0)] = FOLD_COLOUR
    return colours.astype(np.uint8)


def png_uri(pixels: np.ndarray) -> str:
    """(rows, columns, 1, 3 or 4) bytes as a PNG in a data URI."""
    height, width, channels = pixels.shape
    flat = pixels.reshape(height, -1)
    above = np.diff(flat, axis=0, prepend=np.zeros_like(flat[:1]))
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, _PNG_COLOUR_TYPES[channels], 0, 0, 0),
        b"IDAT": zlib.compress(np.insert(above, 0, 2, axis=1).tobytes(), 3),  # Filter 2: less the row above.
        b"IEND": b"",
    }
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks.items()
    )
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
