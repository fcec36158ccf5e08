"""A clip as an animated GIF: 2D data as it is, and 3D data from the front and from the side."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from harness.readers.base import Points
from harness.skeleton import Layout

PANEL, MARGIN, CAPTION = 420, 20, 30  # pixels
MOST_FRAMES = 300  # a longer clip is thinned
# Background, text, then for each person the right side and trunk, and a lighter left side.
COLOURS = ["#ffffff", "#333333", "#0b5394", "#6fa8dc", "#b45f06", "#f6b26b", "#38761d", "#93c47d", "#741b47", "#c27ba0"]
PALETTE = bytes.fromhex("".join(COLOURS).replace("#", ""))


def is_animation(path: Path) -> bool:
    """Say whether `animate` made this file, which its palette shows."""
    with path.open("rb") as file:
        header = file.read(13)
        return header.startswith(b"GIF") and file.read(len(PALETTE)) == PALETTE


def animate(points: Points, layout: Layout, planar: bool, title: str, fps: float) -> bytes:
    up, sign = layout.front_view(planar)[1], -1 if layout.up.startswith("-") else 1
    across = [axis for axis in range(2 if planar else 3) if axis != up]
    axes = points[..., [*across, up]] * [*[1] * len(across), -sign]  # an image's y points down
    low, high = np.nanmin(axes, axis=(0, 1, 2)), np.nanmax(axes, axis=(0, 1, 2))
    pixels = (axes - (low + high) / 2) * (PANEL - 2 * MARGIN) / max((high - low).max(), 1e-9) + PANEL / 2
    left = {layout.index(pair[0]) for pair in layout.pairs()}
    frames, font, images = points.shape[1], ImageFont.load_default(14), []
    step = -(-frames // MOST_FRAMES)
    for frame in range(0, frames, step):
        image = Image.new("P", (PANEL * len(across), PANEL + CAPTION))
        image.putpalette(PALETTE)
        draw = ImageDraw.Draw(image)
        draw.text((MARGIN, 8), f"{frame + 1}/{frames}   {title}", 1, font)
        for view, person in np.ndindex(len(across), len(points)):
            pose = pixels[person, frame][:, [view, -1]] + (view * PANEL, CAPTION)
            for joint, parent in enumerate(layout.parents()):
                colour = 2 + 2 * (person % 4) + (joint in left)
                if not np.isnan(pose[[joint, parent]]).any():
                    draw.line([*pose[joint], *pose[parent]], colour, 3)
                if not np.isnan(pose[joint]).any():
                    draw.ellipse([*pose[joint] - 3, *pose[joint] + 3], colour)
        images.append(image)
    file = io.BytesIO()
    images[0].save(
        file, "GIF", save_all=True, append_images=images[1:], duration=1000 * step / fps, loop=0, optimize=False
    )
    return file.getvalue()
