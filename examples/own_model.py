"""Co-trains a model of your own: the hardware's sampling and search replace pointnet2_ops's.

The index work runs in a DataLoader worker, so that it would not hold up a GPU.
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, default_collate

from streamgrid import Approximation
from streamgrid.training import ball_query, farthest_point_sample, group, load_data

HARDWARE = Approximation(split="axis", chunk=32, window=3, deadline=48, leaf=4, resolution=2**-10)


def with_neighbors(examples):
    points, labels = default_collate(examples)
    centers = group(points, farthest_point_sample(points, 32, approximation=HARDWARE))
    # For a model that expects pointnet2_ops's choice of neighbours, add select="first".
    ball = ball_query(0.4, 8, points, centers, approximation=HARDWARE)
    return points, centers, ball, labels


class Classifier(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.local = nn.Sequential(nn.Linear(3, 16), nn.GELU())
        self.whole = nn.Sequential(nn.Linear(3 + 16, 64), nn.GELU())
        self.head = nn.Linear(64, classes)

    def forward(self, points, centers, ball):
        features = self.local(group(points, ball) - centers[:, :, None]).amax(2)
        return self.head(self.whole(torch.cat([centers, features], -1)).amax(1))


def loader(shapes, **options):
    tensors = TensorDataset(torch.as_tensor(shapes.points), torch.as_tensor(shapes.labels))
    return DataLoader(tensors, 16, collate_fn=with_neighbors, **options)


def main():
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    data = load_data(points=256)
    model = Classifier(len(data.class_names)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    batches = loader(data.train, shuffle=True, num_workers=1, persistent_workers=True)
    for _ in range(4):
        for batch in batches:
            *inputs, labels = (tensor.to(device) for tensor in batch)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(*inputs), labels).backward()
            optimizer.step()
    model.cpu()
    right = [model(*inputs).argmax(1) == labels for *inputs, labels in loader(data.test)]
    print(f"accuracy on generated shapes: {torch.cat(right).float().mean():.2f}")


if __name__ == "__main__":
    main()
