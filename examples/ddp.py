"""Two DistributedDataParallel processes (gloo) whose loader workers share one server.

    labelassign serve &
    python examples/ddp.py --server 127.0.0.1:50051

Without --server, the workers assign by themselves, and the losses are the same.
"""

import argparse
import os
import socket
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from assign_client import Client
from assign_core import Head, assign
from assign_core.training import AssignCollate, DetectionLoss

PROCESSES, SIDE, CLASSES = 2, 64, 3
HEAD = Head([[(8, 8), (16, 16)], [(24, 24), (40, 40)]], strides=(8, 16), num_classes=CLASSES)


class Rectangles(Dataset):
    """Pictures of a red, green or blue rectangle; its colour is its class."""

    def __len__(self):
        return 128

    def __getitem__(self, index):
        random = torch.Generator().manual_seed(index)
        x, y, w, h = torch.randint(6, SIDE // 2, (4,), generator=random).tolist()
        image, colour = torch.zeros(CLASSES, SIDE, SIDE), index % CLASSES
        image[colour, y : y + h, x : x + w] = 1
        return image, [[colour, (x + w / 2) / SIDE, (y + h / 2) / SIDE, w / SIDE, h / SIDE]]


def collate(samples):
    images, labels = zip(*samples, strict=True)
    targets = [[i, *label] for i, own in enumerate(labels) for label in own]
    return torch.stack(images), torch.tensor(targets)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()

        def halve(channels):
            return nn.Sequential(nn.Conv2d(channels, 16, 3, stride=2, padding=1), nn.SiLU())

        self.stages = nn.ModuleList([nn.Sequential(halve(3), halve(16), halve(16)), halve(16)])
        self.outputs = nn.ModuleList(
            nn.Conv2d(16, anchors * (5 + CLASSES), 1) for anchors in HEAD.anchor_counts
        )

    def forward(self, features):
        """For each level, (B, A, H, W, 5 + classes)."""
        predictions = []
        for stage, output in zip(self.stages, self.outputs, strict=True):
            features = stage(features)
            predictions.append(output(features).unflatten(1, (-1, 5 + CLASSES)).movedim(2, -1))
        return predictions


def train(rank, meeting_place, assign, epochs):
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    dist.init_process_group("gloo", meeting_place, rank=rank, world_size=PROCESSES)
    model = DistributedDataParallel(Detector())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    criterion = DetectionLoss(HEAD)
    dataset = Rectangles()
    sampler = DistributedSampler(dataset)
    loader = DataLoader(
        dataset,
        batch_size=8,
        sampler=sampler,
        collate_fn=AssignCollate(collate, HEAD, assign=assign),
        num_workers=1,
        persistent_workers=True,
    )

    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        total = torch.zeros(1)
        for images, _, result in loader:
            loss, _ = criterion(model(images), result)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        dist.all_reduce(total)
        if rank == 0:
            print(f"epoch {epoch}: loss {total.item() / len(dataset):.7f}", flush=True)

    weights = nn.utils.parameters_to_vector(model.parameters())
    print(f"rank {rank}: norm of the weights {weights.norm().item():.7f}\n", end="", flush=True)
    dist.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--server", help="address of a labelassign server (default: embedded)")
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()

    # A client can be pickled. Each worker that gets a copy opens its own connection.
    chosen = Client(args.server).assign if args.server else assign
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    os.environ.setdefault("GLOO_SOCKET_IFNAME", loopback)
    with tempfile.TemporaryDirectory() as folder:
        meeting_place = Path(folder, "store").as_uri()
        torch.multiprocessing.spawn(train, (meeting_place, chosen, args.epochs), PROCESSES)


if __name__ == "__main__":
    main()
