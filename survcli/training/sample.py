"""Patients as the engine sees them."""

from dataclasses import dataclass

from survcli.cohort import Flags, Floats, Indices, Outcome


@dataclass(frozen=True)
class Sample:
    """Encoded covariates and outcomes."""

    x: Floats
    outcome: Outcome

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Indices | Flags) -> "Sample":
        return Sample(self.x[rows], self.outcome[rows])
