"""The command line. Each command imports its work when it runs, so that --help answers at once."""

import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from survcli import slurm
from survcli.config import overrides
from survcli.config.overrides import GROUPS, options
from survcli.console import verbosely
from survcli.process import messages, set_up
from survcli.tracking.helper import helper
from survcli.version import __version__

if TYPE_CHECKING:
    from survcli.config.load import Request

Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Options and settings.")]
Folders = Annotated[list[Path] | None, typer.Argument(metavar="[FOLDER]...", help="By default, all started here.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder; by default, one under outputs/.")]
Multirun = Annotated[bool, typer.Option("--multirun", "-m", help="Run every combination of a,b values.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="With launcher=slurm, show the scripts and submit nothing.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", envvar="SURVCLI_VERBOSE", help="Print every table and note.")]
ConfigDir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", envvar="SURVCLI_CONFIG_DIR", help="A folder of your own options."),
]
Cfg = Annotated[str | None, typer.Option(metavar="job", help="Print the resolved config, and run nothing.")]
Resolve = Annotated[bool, typer.Option("--resolve", hidden=True)]  # Hydra's users add it, but --cfg always resolves.
ConfigFile = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A run's config.yaml, to repeat.")]


def _epilog(*examples: str, groups: bool = True) -> str:
    """Return the end of a help page. In it, \\b keeps the lines of a paragraph as they are."""
    text = "\b\nExamples:\n" + "\n".join(f"survcli {example}" for example in examples)
    if groups:
        lines = (
            textwrap.fill(f"{g + '=':<12}{', '.join(options(g))}", 100, subsequent_indent=" " * 12) for g in GROUPS
        )
        text += "\n\n\b\nConfig groups:\n" + "\n".join(lines)
    return text


app = typer.Typer(
    help="Run neural survival experiments: fit on a training set, choose on a validation set, and measure on "
    "a test set.",
    epilog=_epilog(
        "select-architecture",
        "train data=table data.path=cohort.csv data.time=days data.event=died",
        "predict outputs/RUN new.csv --times 365,730",
    ),
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(asked: bool) -> None:
    if asked:
        print(f"survcli {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Show it.")] = False,
) -> None:
    pass


@app.command(epilog=_epilog("prepare", "prepare data=table data.path=cohort.xlsx data.time=days data.event=died"))
def prepare(
    arguments: Overrides = None,
    multirun: Multirun = False,
    config_dir: ConfigDir = None,
    config: ConfigFile = None,
    cfg: Cfg = None,
    resolve: Resolve = False,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Only cut the I-th of N shares of the slides.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Read, check, split and describe a cohort."""
    with messages():
        from survcli.commands.prepare import prepare

        prepare(_requests("train", arguments, multirun, config_dir, config, cfg), shard, dry_run)


@app.command(
    epilog=_epilog(
        "train model=linear loss=cox split=none",
        "train data=table data.path=cohort.csv data.time=days data.event=died",
        "train data=demo_slides",
        "train -m launcher=slurm model=linear,deepsurv loss=cox,weibull",
        "train data=table data.path=trial.csv data.time=days data.event=died data.treatment=arm",
    )
)
def train(
    arguments: Overrides = None,
    out: Out = None,
    multirun: Multirun = False,
    config_dir: ConfigDir = None,
    config: ConfigFile = None,
    cfg: Cfg = None,
    resolve: Resolve = False,
    dry_run: DryRun = False,
    verbose: Verbose = False,
) -> None:
    """Fit one model and evaluate it."""
    with messages(), verbosely(verbose):
        from survcli.commands.train import Train

        requests = _requests("train", arguments, multirun, config_dir, config, cfg)
        Train().start(requests, out, multirun, dry_run)


@app.command(
    epilog=_epilog(
        "select-architecture",
        'select-architecture data=simulated "select.hidden=[2,4,8]" select.restarts=20',
        "select-architecture model=deepsurv loss=cox data=metabric",
    )
)
def select_architecture(
    arguments: Overrides = None,
    out: Out = None,
    multirun: Multirun = False,
    config_dir: ConfigDir = None,
    config: ConfigFile = None,
    cfg: Cfg = None,
    resolve: Resolve = False,
    dry_run: DryRun = False,
    verbose: Verbose = False,
) -> None:
    """Choose a network on the validation set, then test it."""
    with messages(), verbosely(verbose):
        from survcli.commands.select_architecture import SelectArchitecture

        requests = _requests("select-architecture", arguments, multirun, config_dir, config, cfg)
        SelectArchitecture().start(requests, out, multirun, dry_run)


@app.command(
    epilog=_epilog(
        "benchmark", "benchmark plan.yaml --out outputs/paper", "benchmark plan.yaml launcher=slurm", groups=False
    )
)
def benchmark(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PLAN] [KEY=VALUE]...", help="A plan of cohorts and methods; by default, a built-in one."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder, or a benchmark's, whose fits are then reused.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Fits to run at once; by default one a core.")
    ] = None,
    config_dir: ConfigDir = None,
    dry_run: DryRun = False,
    verbose: Verbose = False,
) -> None:
    """Compare methods on several cohorts, with equal tuning."""
    with messages(), verbosely(verbose):
        from survcli.commands.benchmark.command import Benchmark
        from survcli.commands.benchmark.plan import BenchmarkPlan

        settings = list(arguments or [])
        file = Path(settings.pop(0)) if settings and not overrides.is_setting(settings[0]) else None
        Benchmark(BenchmarkPlan.read(file, overrides.parse(settings), config_dir), file, jobs).start(out, dry_run)


@app.command(
    epilog=_epilog(
        "evaluate outputs/RUN --data external.csv",
        "evaluate outputs/RUN1 outputs/RUN2",
        "evaluate predictions.csv data.event_value=2",
        groups=False,
    )
)
def evaluate(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="RUN... [KEY=VALUE]...", help="Run folders, or predictions files from any tool."),
    ],
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="Another cohort to validate on.")] = None,
    recalibrate: Annotated[
        str | None,
        typer.Option(metavar="baseline|slope", help="Save the model with --data's baseline hazard, or its slope too."),
    ] = None,
    out: Out = None,
    verbose: Verbose = False,
) -> None:
    """Score, externally validate or compare runs."""
    with messages(), verbosely(verbose):
        from survcli.commands.evaluate import evaluate

        settings = list(filter(overrides.is_setting, arguments))
        sources = [Path(argument) for argument in dict.fromkeys(arguments) if argument not in settings]
        evaluate(sources, overrides.parse(settings), data, out, recalibration=recalibrate)


@app.command(epilog=_epilog("predict outputs/RUN new.csv --times 365,730 --out risks.csv", groups=False))
def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table of patients; or a slide, or a folder of them.")],
    arguments: Overrides = None,
    times: Annotated[str | None, typer.Option(metavar="T,T", help="By default, the run's own.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A CSV file; by default, the screen.")] = None,
    neighbours: Annotated[
        int, typer.Option(metavar="N", min=0, max=100, help="List a kernel network's nearest training patients.")
    ] = 0,
    heatmaps: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw every slide, in this new folder.")] = None,
    contributions: Annotated[
        bool | None, typer.Option(help="Divide each risk among the covariates; by default, where that is quick.")
    ] = None,
    survived: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="How long each row has already lasted; times then count from now."),
    ] = None,
    intervals: Annotated[
        bool | None, typer.Option(help="Give confidence intervals; by default, where that is quick.")
    ] = None,
) -> None:
    """Apply a run's model to new patients."""
    with messages():
        from survcli.commands.predict import predict

        typed = overrides.parse(arguments or [])
        predict(run, file, typed, times, out, neighbours, heatmaps, contributions, survived, intervals)


@app.command(
    epilog=_epilog(
        "embed slides model.encoder=uni_v2 --out embeddings",
        "embed cases.csv --run outputs/RUN --out vectors.csv",
        groups=False,
    )
)
def embed(
    slides: Annotated[Path, typer.Argument(metavar="SLIDES", help="A slide, a folder of them, or a table of them.")],
    arguments: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A folder, by default embeddings; with --run, a CSV file.")
    ] = None,
    run: Annotated[
        Path | None, typer.Option("--run", metavar="RUN", help="Give one vector a case, from this run's model.")
    ] = None,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Only the I-th of N shares of the slides.")] = None,
) -> None:
    """Turn slides into embeddings, with no outcome."""
    with messages():
        typed = overrides.parse(arguments or [])
        if run:
            from survcli.commands.embed import embed_cases

            embed_cases(run, slides, typed, out, shard)
        else:
            from survcli.commands.embed import embed

            embed(slides, typed, out, shard, needs_all=True)


@app.command(
    epilog=_epilog("reproduce ciampi", "reproduce deepsurv data=metabric,gbsg data.root=downloads", groups=False)
)
def reproduce(
    paper: Annotated[
        str, typer.Argument(metavar="PAPER", help="ciampi, deepsurv, wulczyn, actpc, pnn, mclernon or burk.")
    ],
    arguments: Overrides = None,
    out: Out = None,
    config_dir: ConfigDir = None,
    dry_run: DryRun = False,
    verbose: Verbose = False,
) -> None:
    """Repeat a paper's analysis beside its tables."""
    with messages(), verbosely(verbose):
        from survcli.commands.reproduce import reproduce

        (request,) = _requests("select-architecture", arguments, False, config_dir, None, is_whole=False)
        reproduce(paper, request, out, dry_run)


@app.command(epilog=_epilog("runs", "runs outputs/SWEEP", groups=False))
def runs(folders: Folders = None) -> None:
    """List runs, with their status, job and main metric."""
    with messages():
        from survcli.commands.runs import list_runs

        list_runs(folders or [])


@app.command(epilog=_epilog("resume outputs/RUN", "resume outputs/SWEEP launcher.time=480", groups=False))
def resume(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run or of a sweep.")],
    arguments: Overrides = None,
    dry_run: DryRun = False,
    verbose: Verbose = False,
) -> None:
    """Continue a run that did not finish."""
    with messages(), verbosely(verbose):
        from survcli.commands.resume import resume

        resume(run, overrides.parse(arguments or []), dry_run)


@app.command(epilog=_epilog("sync", groups=False))
def sync(folders: Folders = None) -> None:
    """Mirror into MLflow the runs that it lacks."""
    with messages():
        from survcli.commands.sync import sync

        sync(folders or [])


@app.command(epilog=_epilog("doctor", "doctor --gpu", "doctor --gpu --only model=bag", groups=False))
def doctor(
    gpu: Annotated[bool, typer.Option("--gpu", help="Also compare every model on the GPU with the CPU.")] = False,
    only: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="With --gpu, only the checks whose names contain this.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Checks to run at once; by default one a core, up to 8.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON file; with --gpu, by default outputs/doctor.json.")
    ] = None,
) -> None:
    """Check the device, OpenSlide, SLURM and MLflow."""
    with messages():
        from survcli.commands.doctor import doctor

        if not doctor(gpu, only or [], jobs, out):
            raise typer.Exit(1)


def _requests(
    command: str,
    arguments: list[str] | None,
    multirun: bool,
    config_dir: Path | None,
    config: Path | None,
    cfg: str | None = None,
    is_whole: bool = True,
) -> list["Request"]:
    """Return what is asked of each run. With --cfg, print their configs and exit instead.

    A paper's request is not whole, since the paper adds to it.
    """
    from survcli.config.grammar import sweep
    from survcli.config.load import Request, as_yaml, load_config

    typed = overrides.parse(arguments or [])
    runs = sweep(typed, config_dir) if multirun else [typed]
    requests = [Request(command, each, config_dir, config) for each in runs]
    if cfg is not None:
        print(as_yaml(requests, cfg), end="")
        raise typer.Exit
    if slurm.step_tasks() > 1:
        from survcli.launch.ranks import leave_to_one_task

        leave_to_one_task([load_config(request) for request in requests] if is_whole else [])
    return requests


def main() -> None:
    set_up()
    helper.start_for(sys.argv[1:])
    app(prog_name="survcli")
