from torch import nn


def block(width):
    return nn.Sequential(nn.Linear(8, width), nn.ReLU())
