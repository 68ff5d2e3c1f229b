"""Small modules in the idioms of popular repositories, for shapes of `POINTS` points."""

import torch
from torch import nn
from torch.nn import functional as F

from streamgrid.training import ball_query, farthest_point_sample, group, knn, three_nn

POINTS = 64


def conv(dimensions, channels, width, activation=nn.ReLU):
    layer, norm = ((nn.Conv1d, nn.BatchNorm1d), (nn.Conv2d, nn.BatchNorm2d))[dimensions - 1]
    return nn.Sequential(layer(channels, width, 1), norm(width), activation())


class WithNormals(nn.Module):
    """Channels first, sliced, and subtracted in place. It returns its last features too."""

    shape = (6, POINTS)

    def __init__(self):
        super().__init__()
        self.scales = nn.ModuleList([conv(2, 6, 4), conv(2, 6, 5)])
        self.second, self.whole = conv(2, 12, 6), conv(2, 9, 8)
        self.fc1, self.bn1, self.fc2 = nn.Linear(8, 6), nn.BatchNorm1d(6), nn.Linear(6, 4)

    def forward(self, x):
        batch = x.shape[0]
        xyz, normals = x[:, :3, :].permute(0, 2, 1), x[:, 3:, :].permute(0, 2, 1)
        centers, pooled = group(xyz, farthest_point_sample(xyz, 16).long()), []
        for radius, k, mlp in zip((0.4, 0.7), (3, 5), self.scales, strict=True):
            grouped = group(
                torch.cat([xyz, normals], -1), ball_query(radius, k, xyz, centers, select="first")
            )
            grouped[..., :3] -= centers.view(batch, 16, 1, 3)
            pooled.append(torch.max(mlp(grouped.permute(0, 3, 2, 1)), 2)[0])
        features = torch.cat(pooled, 1).transpose(1, 2)
        last = group(centers, farthest_point_sample(centers, 4))
        idx = ball_query(0.9, 4, centers, last, select="first")
        offsets = (group(centers, idx) - last.unsqueeze(2)) / 0.9
        grouped = torch.cat([group(features, idx), offsets], -1).permute(0, 3, 1, 2).contiguous()
        features = F.max_pool2d(self.second(grouped), kernel_size=[1, 4]).squeeze(-1)
        everything = torch.cat(
            [last.view(batch, 1, 4, 3), features.permute(0, 2, 1).unsqueeze(1)], -1
        )
        summary = self.whole(everything.permute(0, 3, 2, 1)).max(2)[0]
        x = F.relu(self.bn1(F.dropout(self.fc1(summary.view(batch, 8)), 0.0, self.training)))
        return F.log_softmax(self.fc2(x), -1), summary, None


class EdgeConv(nn.Module):
    shape = (3, POINTS)

    def __init__(self):
        super().__init__()
        leaky = lambda: nn.LeakyReLU(0.2, inplace=True)  # noqa: E731
        self.first, self.second = conv(2, 6, 4, leaky), conv(2, 8, 5, leaky)
        self.third, self.drop, self.out = conv(1, 9, 6, leaky), nn.Dropout(0.5), nn.Linear(12, 4)

    def edges(self, x):
        x = x.transpose(2, 1)
        own = x.unsqueeze(2).expand(-1, -1, 3, -1)
        return torch.cat((group(x, knn(x, 3)) - own, own), dim=3).permute(0, 3, 1, 2)

    def forward(self, x):
        x1 = self.first(self.edges(x)).max(dim=-1, keepdim=False)[0]
        x2 = self.second(self.edges(x1)).max(dim=-1).values
        x = self.third(torch.cat((x1, x2), dim=1))
        both = (
            F.adaptive_max_pool1d(x, 1).view(len(x), -1),
            F.adaptive_avg_pool1d(x, 1).view(len(x), -1),
        )
        return self.out(self.drop(torch.cat(both, 1)))


class Residual(nn.Module):
    """A skip around a pooling, one list used twice, a layer before its gather, and a mean."""

    shape = (POINTS, 3)

    def __init__(self):
        super().__init__()
        self.stem, self.local, self.skip = nn.Linear(3, 4), nn.Linear(7, 6), nn.Linear(4, 6)
        self.alpha, self.beta = (
            nn.Parameter(torch.rand(1, 1, 1, 7) + 0.5),
            nn.Parameter(torch.rand(7)),
        )
        self.first, self.second, self.out = (
            nn.Linear(6, 6),
            nn.Linear(6, 6),
            nn.Parameter(torch.randn(6, 4)),
        )

    def forward(self, xyz):
        x, picks = self.stem(xyz), farthest_point_sample(xyz, 16)
        centers, own = group(xyz, picks), group(x, picks)
        idx = knn(xyz, 4, queries=centers)
        grouped = torch.cat([group(x, idx), group(xyz, idx)], -1)
        grouped = grouped - torch.cat([own, centers], -1).unsqueeze(-2)
        x = torch.relu(self.local(self.alpha * grouped + self.beta).amax(2) + self.skip(own))
        ball = ball_query(0.6, 4, centers)
        x = x + self.first(group(x, ball)).relu().mean(2)
        out = group(self.second(x), ball).max(2)[0]
        out += x
        picks = farthest_point_sample(centers, 8)
        return group(out.relu_(), picks).mean(dim=1) @ self.out


class Propagation(nn.Module):
    """Segments, with weights of 1 / distance² on one level and of 1 / distance on the other."""

    shape = (3, POINTS)

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([conv(2, 3, 4), conv(2, 7, 5)])
        self.top, self.up = conv(1, 10, 4), nn.ModuleList([conv(1, 8, 4), conv(1, 7, 4)])
        self.out = nn.Conv1d(4, 3, 1)

    def forward(self, x):
        points, features = [x.transpose(1, 2)], [x]
        for count, mlp in zip((16, 8), self.down, strict=True):
            points.append(group(points[-1], farthest_point_sample(points[-1], count)))
            idx = ball_query(0.8, 4, *points[-2:])
            parts = [group(points[-2], idx) - points[-1][:, :, None]]
            parts += [group(features[-1].transpose(1, 2), idx)] if len(points) > 2 else []
            features.append(mlp(torch.cat(parts, 3).permute(0, 3, 1, 2)).amax(3))
        overall = features[2].max(2, keepdim=True)[0].repeat(1, 1, 8)
        x = self.top(torch.cat([overall, features[2]], 1))
        for level, mlp in zip((1, 0), self.up, strict=True):
            distances, idx = three_nn(points[level], points[level + 1])
            closeness = (
                1.0 / (distances**2 + 1e-8) if level else distances.clamp(min=1e-8).reciprocal()
            )
            weights = closeness / torch.sum(closeness, dim=2, keepdim=True)
            blended = torch.sum(group(x.transpose(1, 2), idx) * weights.unsqueeze(-1), dim=2)
            x = mlp(torch.cat([features[level], blended.transpose(1, 2)], dim=1))
        return F.log_softmax(self.out(x), dim=1).permute(0, 2, 1)


class Plain(nn.Module):
    """PointNet's segmentation, with no index work, and its logits as (B × N, classes)."""

    shape = (POINTS, 4)

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.out = nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Linear(10, 3)

    def forward(self, x):
        x = self.norm(self.first(x.float()).flatten(0, 1)).relu().view(-1, POINTS, 5)
        return self.out(torch.cat([x, x.amax(1, keepdim=True).expand_as(x)], 2)).reshape(-1, 3)


class Delayed(nn.Module):
    """Delayed aggregation, with torch's other spellings and its pooling layers' defaults."""

    shape = (POINTS, 3)

    def __init__(self):
        super().__init__()
        self.mlp, self.out = conv(1, 3, 6), nn.Sequential(nn.Flatten(), nn.Linear(6, 4))

    def forward(self, xyz):
        x, picks = self.mlp(xyz.mT).swapaxes(1, 2), farthest_point_sample(xyz, 16)
        idx = knn(xyz, 5, queries=group(xyz, picks)).to(torch.int32)
        first, second = group(x, idx).movedim(3, 1).chunk(2, dim=1)
        pooled = torch.concat([torch.max_pool2d(first, (1, 5)), second.amax(-1, True)], 1)
        x = torch.subtract(pooled[..., 0], group(x, picks).mT[:, [0, 1, 2, 3, 4, 5]])
        return self.out(torch.avg_pool1d(torch.multiply(x, 2), 16))


class Local(nn.Module):
    """Labels points from their height, their intensity and their surroundings alone."""

    shape = (POINTS, 4)

    def __init__(self):
        super().__init__()
        self.down, self.up, self.out = nn.Linear(4, 4), nn.Linear(6, 4), nn.Linear(4, 3)

    def forward(self, x):
        xyz = x[..., :3]
        centers = group(xyz, farthest_point_sample(xyz, xyz.shape[1] // 8))
        near = group(x, ball_query(1.5, 3, xyz, centers, select="first"))
        near[..., :3] -= centers.unsqueeze(2)
        features = self.down(near).relu().amax(2)
        nearest = group(features, knn(centers, 2, queries=xyz)).amax(2)
        return self.out(self.up(torch.cat([nearest, x[..., 2:]], 2)).relu())


class Sliced(nn.Module):
    """Lists without their query, dilated and cut short; groups; and sums that start from zeros."""

    shape = (POINTS, 3)

    def __init__(self):
        super().__init__()
        self.first, self.second, self.out = (
            nn.Linear(3, 4),
            nn.Conv1d(8, 6, 1, groups=2),
            nn.Linear(6, 4),
        )

    def forward(self, xyz):
        x = self.first(group(xyz, knn(xyz, 4)[:, :, 1:]) - xyz.unsqueeze(2)).relu().amax(2)
        ball, total = ball_query(0.6, 5, xyz), torch.zeros_like(x)
        for idx in (ball[..., :2], ball[..., 2:]):
            total += group(x, idx).mean(2)
        both = x.new_zeros(len(x), 8, POINTS)
        both[:, :4], both[:, 4:] = total.mT, group(x, knn(x, 6)[..., ::2]).amax(2).mT
        return self.out(F.max_pool1d(self.second(both), POINTS, return_indices=True)[0][..., 0])


ALL = (Delayed, Sliced, WithNormals, EdgeConv, Residual, Propagation, Plain)
