"""Okabe and Ito's colours, which stay apart under the common kinds of colour blindness."""

SERIES = ("#56B4E9", "#E69F00", "#009E73", "#CC79A7", "#F0E442", "#D55E00")
OTHER = "#B3B9C2"


def nth_colour(index: int) -> str:
    """Returns a series colour. Beyond the palette, hues are a golden angle apart.

    Such hues may be hard to tell apart, so charts that use them also number their marks.
    """
    return SERIES[index] if index < len(SERIES) else f"hsl({137.5 * index % 360:.0f} 55% 72%)"
