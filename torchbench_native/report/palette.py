"""Okabe and Ito's colours, which stay apart under the common kinds of colour blindness."""

SERIES = ("#56B4E9", "#E69F00", "#009E73", "#CC79A7", "#F0E442", "#D55E00")
OTHER = "#B3B9C2"
