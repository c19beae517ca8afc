"""The data of each Chart. Positions are percentages, so that a chart fits any width."""
