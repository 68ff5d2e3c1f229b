"""A narrow DGCNN: each EdgeConv finds its neighbours among the features of the one before.

streamgrid train --model examples/models/dgcnn.py:DGCNN --points 256 --data modelnet10.npz -o dgcnn
"""

import torch
from torch import nn
from torch.nn import functional as F

from streamgrid.training import group, knn


def edge_features(x, k):
    """(B, C, N) gives (B, 2C, N, k): each neighbour less the point, and the point."""
    batch, channels, points = x.size()
    x = x.transpose(2, 1).contiguous()
    neighbours = group(x, knn(x, k))
    x = x.view(batch, points, 1, channels).repeat(1, 1, k, 1)
    return torch.cat((neighbours - x, x), dim=3).permute(0, 3, 1, 2)


def edge_conv(channels, width):
    conv = nn.Conv2d(2 * channels, width, kernel_size=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(width), nn.LeakyReLU(negative_slope=0.2))


class DGCNN(nn.Module):
    def __init__(self, num_classes, k=4):
        super().__init__()
        self.k = k
        self.conv1, self.conv2 = edge_conv(3, 16), edge_conv(16, 24)
        self.conv3 = nn.Sequential(
            nn.Conv1d(40, 64, 1, bias=False), nn.BatchNorm1d(64), nn.LeakyReLU(0.2)
        )
        self.linear1, self.bn1 = nn.Linear(128, 96, bias=False), nn.BatchNorm1d(96)
        self.dropout, self.linear2 = nn.Dropout(0.3), nn.Linear(96, num_classes)

    def forward(self, x):
        x1 = self.conv1(edge_features(x, self.k)).max(dim=-1)[0]
        x2 = self.conv2(edge_features(x1, self.k)).max(dim=-1)[0]
        x = self.conv3(torch.cat((x1, x2), dim=1))
        x = torch.cat((F.adaptive_max_pool1d(x, 1), F.adaptive_avg_pool1d(x, 1)), 1).flatten(1)
        return self.linear2(self.dropout(F.leaky_relu(self.bn1(self.linear1(x)), 0.2)))


if __name__ == "__main__":
    from streamgrid.training import convert

    print(*convert(DGCNN(10), torch.rand(2, 3, 256) - 0.5).weight_bits(), sep="\n")
