"""A narrow multi-scale PointNet++, channels first, with the first k points of each ball.

streamgrid train --model examples/models/pointnet2_msg.py:PointNet2MSG --data modelnet10.npz -o msg
"""

import torch
from torch import nn
from torch.nn import functional as F

from streamgrid.training import ball_query, farthest_point_sample, group


def shared_mlp(channels, widths):
    layers = []
    for width in widths:
        layers += [nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(True)]
        channels = width
    return nn.Sequential(*layers)


class MultiScaleAbstraction(nn.Module):
    def __init__(self, npoint, channels, scales):
        super().__init__()
        self.npoint, self.scales = npoint, scales
        self.mlps = nn.ModuleList(shared_mlp(channels + 3, widths) for *_, widths in scales)

    def forward(self, xyz, features):
        """(B, 3, N) and (B, C, N) give (B, 3, S) and (B, C', S)."""
        xyz, features = xyz.permute(0, 2, 1), features.permute(0, 2, 1)
        new_xyz = group(xyz, farthest_point_sample(xyz, self.npoint))
        pooled = []
        for (radius, k, _), mlp in zip(self.scales, self.mlps, strict=True):
            idx = ball_query(radius, k, xyz, new_xyz, select="first")
            grouped_xyz = group(xyz, idx)
            grouped_xyz -= new_xyz.view(len(xyz), self.npoint, 1, 3)
            grouped = torch.cat([grouped_xyz, group(features, idx)], dim=-1)
            pooled.append(mlp(grouped.permute(0, 3, 1, 2)).max(dim=3)[0])
        return new_xyz.permute(0, 2, 1), torch.cat(pooled, dim=1)


class PointNet2MSG(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.sa1 = MultiScaleAbstraction(64, 3, [(0.2, 4, (16,)), (0.35, 8, (16, 32))])
        self.sa2 = MultiScaleAbstraction(16, 48, [(0.4, 4, (32,)), (0.7, 8, (32, 64))])
        self.sa3 = shared_mlp(96 + 3, (96, 192))
        self.fc1, self.bn1, self.drop = nn.Linear(192, 96), nn.BatchNorm1d(96), nn.Dropout(0.3)
        self.fc2 = nn.Linear(96, num_classes)

    def forward(self, xyz):
        xyz, features = self.sa2(*self.sa1(xyz, xyz))
        x = self.sa3(torch.cat([xyz, features], dim=1).unsqueeze(2))
        x = F.max_pool2d(x, (1, x.size(3))).view(len(xyz), -1)
        return F.log_softmax(self.fc2(self.drop(F.relu(self.bn1(self.fc1(x))))), -1)


if __name__ == "__main__":
    from streamgrid.training import convert

    print(*convert(PointNet2MSG(10), torch.rand(2, 3, 1024) - 0.5).weight_bits(), sep="\n")
