"""The population engine and the commands that it drives."""

from functools import partial

import numpy as np
import torch

from survcli.cohort import Remarks
from survcli.models.mlp import Mlp
from survcli.models.neural import stopping_task
from survcli.training.population import train_population
from tests.benchmarks.measure import command, report, report_command, seconds
from tests.support import configured, prepared

EPOCHS = 300
WIDTHS = range(1, 11)


def population(restarts, *arguments):
    config = configured("model=mlp", "loss=exponential", f"trainer.max_epochs={EPOCHS}", *arguments)
    partition = prepared("data=simulated").partition()
    _, task = stopping_task(partition.train, partition.val, config.recipe, Remarks())
    return task, [member for h in WIDTHS for member in Mlp(hidden=h, restarts=restarts).members(config.recipe)]


def fit_with_pycox(task, hidden):
    """The same network, rows, optimiser and epochs. pycox has no exponential loss, so it uses Cox's."""
    import torchtuples
    from pycox.models import CoxPH

    def arrays(sample):
        return np.float32(sample.x), (np.float32(sample.outcome.time), np.float32(sample.outcome.event))

    network = torch.nn.Sequential(torch.nn.Linear(13, hidden), torch.nn.Sigmoid(), torch.nn.Linear(hidden, 1))
    model = CoxPH(network, torchtuples.optim.Adam(0.01), device="cpu")
    model.fit(*arrays(task.train), len(task.train), EPOCHS, verbose=False, val_data=arrays(task.validation))


def grid():
    """H = 1..10 x 10 restarts, 300 epochs on 700 x 13, with the cost on 300 more after each; CPU."""
    task, members = population(10, "trainer.accelerator=cpu")
    seconds(lambda: (fit_with_pycox(task, 1), train_population(task, members[:1])))  # imports
    peer = seconds(lambda: [fit_with_pycox(task, member.architecture.units) for member in members])
    report("pycox, 100 networks one by one", peer)
    for loss in ("exponential", "cox"):
        job = population(10, "trainer.accelerator=cpu", f"loss={loss}")
        ours = seconds(lambda job=job: train_population(*job), repeats=7)
        report(f"survcli, loss={loss}", ours, f"{peer / ours:.0f} times as fast")
    arguments = "data=simulated select.restarts=100 select.bias=false trainer.max_epochs=300 trainer.accelerator=cpu"
    whole, _ = command("select-architecture", "model=mlp", *arguments.split())
    report("survcli, the whole command for 1,000 networks", whole, f"{10 * peer / whole:.0f} times 10 x pycox's 100")


def commands():
    """Whole commands in a new folder, MLflow included."""
    report("--help", command("--help")[0])
    report_command("select-architecture (make run)", "select-architecture", "--out", "first")
    report_command("the same again, once MLflow's database exists", "select-architecture")
    report_command("train", "train", "--out", "ensemble")
    prepared().cohort.covariates.to_csv("new.csv", index=False)
    for arguments in ("prepare", "predict ensemble new.csv", "evaluate ensemble", "runs", "sync"):
        report_command(arguments, *arguments.split())
    report_command(
        "select-architecture, 100,000 patients", "select-architecture", "data=simulated", "data.patients=100000"
    )


def gpu():
    """10,000 networks together, against one Lightning fit after another on the same GPU."""
    if not torch.cuda.is_available():
        print("  skipped: there is no GPU")
        return
    for loss in ("exponential", "cox"):
        for graph in ("false", "true"):
            keys = "trainer.accelerator=gpu", f"trainer.cuda_graph={graph}", f"loss={loss}"
            task, members = population(1, *keys)
            one = np.median([seconds(partial(train_population, task, [member])) for member in members[::2]])
            together = seconds(partial(train_population, *population(1000, *keys)), repeats=3)
            report(f"one network, loss={loss}, trainer.cuda_graph={graph}", one)
            report("  10,000 together", together, f"{10_000 * one / together:.0f} times as fast")
