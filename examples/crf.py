"""Train a linear-chain CRF in PyTorch, with hmmfast for its normaliser and for decoding.

The data are made up: a machine goes round five phases, which three noisy sensors barely tell
apart. A small network scores the phases at each step, and the CRF learns their order.
"""

import torch
from torch import Tensor, nn

import hmmfast
import hmmfast.torch

N_PHASES, N_SENSORS, LONGEST = 5, 3, 100


class CRF(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.zeros(N_PHASES))
        self.trans = nn.Parameter(torch.zeros(N_PHASES, N_PHASES))
        self.emit = nn.Sequential(nn.Linear(N_SENSORS, 16), nn.Tanh(), nn.Linear(16, N_PHASES))

    def forward(self, readings: Tensor, phases: Tensor, lengths: Tensor) -> Tensor:
        """log P(phases given readings): the weight of the true path over that of all paths."""
        emit = self.emit(readings)
        # A step of -inf everywhere but at its label leaves one path. Leave a step unmasked, and
        # its label counts as unknown.
        labelled = emit.masked_fill(phases[..., None] != torch.arange(N_PHASES), -torch.inf)
        true_path = hmmfast.torch.score(self.start, self.trans, labelled, lengths)
        return true_path - hmmfast.torch.score(self.start, self.trans, emit, lengths)

    @torch.no_grad()
    def decode(self, readings: Tensor, lengths: Tensor) -> Tensor:
        weights = self.start.detach(), self.trans.detach(), self.emit(readings)
        return torch.from_numpy(hmmfast.viterbi(*weights, lengths, log=True).path)


def simulate(n_runs: int) -> tuple[Tensor, Tensor, Tensor]:
    """Padded readings (N, T, sensors), their phases (N, T) and the runs' lengths (N)."""
    phases = (torch.rand(n_runs, LONGEST) < 0.1).cumsum(dim=1) % N_PHASES
    levels = torch.sin(phases[..., None] * torch.arange(1, N_SENSORS + 1))
    return levels + 0.8 * torch.randn_like(levels), phases, torch.randint(20, LONGEST, (n_runs,))


def main() -> None:
    torch.manual_seed(0)
    model = CRF()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
    for step in range(201):
        readings, phases, lengths = simulate(64)
        loss = -model(readings, phases, lengths).sum() / lengths.sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 50 == 0:
            print(f"step {step:3}: loss {loss.item():.3f} per reading")

    readings, phases, lengths = simulate(500)
    real = torch.arange(LONGEST) < lengths[:, None]
    for name, guess in [
        ("each reading alone", model.emit(readings).argmax(dim=2)),
        ("the Viterbi path", model.decode(readings, lengths)),
    ]:
        print(f"Phases right, by {name}: {(guess == phases)[real].float().mean():.1%}")


if __name__ == "__main__":
    main()
