"""A narrow network in PointMLP's style: residual blocks before and after each pooling.

streamgrid train --model examples/models/residual_mlp.py:ResidualMLP --data modelnet10.npz -o mlp
"""

import torch
from torch import nn
from torch.nn import functional as F

from streamgrid.training import farthest_point_sample, group, knn


def conv_bn(channels, width):
    return nn.Sequential(nn.Conv1d(channels, width, 1, bias=False), nn.BatchNorm1d(width))


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.squeeze, self.expand = (
            conv_bn(channels, channels // 2),
            conv_bn(channels // 2, channels),
        )

    def forward(self, x):
        out = self.expand(F.relu(self.squeeze(x)))
        out += x
        return F.relu(out, inplace=True)


class Stage(nn.Module):
    def __init__(self, channels, width, groups, k):
        super().__init__()
        self.groups, self.k = groups, k
        self.alpha = nn.Parameter(torch.full((1, 1, 1, 3), 4.0))
        self.transfer = conv_bn(3 + channels, width)
        self.before, self.after = Residual(width), Residual(width)

    def forward(self, xyz, x):
        """(B, N, 3) and (B, N, C) give (B, G, 3) and (B, G, C')."""
        anchors = group(xyz, farthest_point_sample(xyz, self.groups))
        idx = knn(xyz, self.k, queries=anchors)
        local = self.alpha * (group(xyz, idx) - anchors.unsqueeze(2))
        x = torch.cat([local, group(x, idx)], dim=-1)
        b, g, k, d = x.size()
        x = self.before(F.relu(self.transfer(x.permute(0, 1, 3, 2).reshape(-1, d, k))))
        x = F.adaptive_max_pool1d(x, 1).view(b, g, -1)
        return anchors, self.after(x.permute(0, 2, 1)).permute(0, 2, 1)


class ResidualMLP(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.stages = nn.ModuleList([Stage(3, 24, 64, 8), Stage(24 + 3, 64, 16, 6)])
        self.embedding = conv_bn(64 + 3, 192)
        self.classifier = nn.Sequential(
            nn.Linear(192, 96),
            nn.BatchNorm1d(96),
            nn.ReLU(),
            nn.Dropout(0.3),
            nn.Linear(96, num_classes),
        )

    def forward(self, xyz):
        x = xyz
        for stage in self.stages:
            xyz, x = stage(xyz, x)
            x = torch.cat([x, xyz], dim=-1)
        return self.classifier(F.relu(self.embedding(x.transpose(1, 2))).amax(dim=-1))


if __name__ == "__main__":
    from streamgrid.training import convert

    print(*convert(ResidualMLP(10), torch.rand(2, 1024, 3) - 0.5).weight_bits(), sep="\n")
