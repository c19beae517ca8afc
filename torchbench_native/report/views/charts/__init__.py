"""The data of each Chart. Places are percentages, so that a chart fits any width."""
