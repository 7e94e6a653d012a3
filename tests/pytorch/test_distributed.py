"""DistributedDataParallel over two gloo ranks. This file is also each rank's program."""

import copy
import os
import subprocess
import sys

import torch
from torch import distributed, nn


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(600, 600), nn.Linear(600, 600)
        self.norm = nn.LayerNorm(600)

    def forward(self, x):
        return self.norm(self.second(self.first(x).tanh()))


def train(rank, rendezvous):
    store = distributed.FileStore(rendezvous, 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    torch.manual_seed(0)
    model = Network()
    alone = copy.deepcopy(model)
    reports = []
    # Small buckets make Dynamo split the graph, so that reductions overlap the backward pass.
    parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    run = torch.compile(
        parallel, backend="hipdnn", options={"strict": True, "report": reports.append}
    )
    optimizers = [torch.optim.SGD(each.parameters(), 0.5) for each in (model, alone)]
    for _ in range(3):
        x, target = torch.randn(2, 4, 600), torch.randn(2, 4, 600)
        (run(x[rank]) - target[rank]).square().mean().backward()
        (alone(x) - target).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(model.state_dict(), alone.state_dict(), rtol=1e-4, atol=1e-5)
    assert [report.kind for report in reports].count("backward") > 1
    distributed.destroy_process_group()


def test_two_ranks_train_as_one_process_does_on_both_halves(tmp_path):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([sys.executable, __file__, rank, tmp_path / "store"], env=environment)
        for rank in "01"
    ]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


if __name__ == "__main__":
    train(int(sys.argv[1]), sys.argv[2])
