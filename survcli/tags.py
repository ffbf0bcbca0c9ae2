"""Built-in classes are stored in config.yaml and model.json under these tags, so that their files can move.

A tag never changes. A plug-in has none, and is stored by its import path.
"""

PATHS = {
    "data/table": "survcli.data.table.source.Table",
    "data/slides": "survcli.data.slides.source.Slides",
    "data/embeddings": "survcli.data.slides.source.Embeddings",
    "data/visits": "survcli.data.visits.source.Visits",
    "data/published": "survcli.data.examples.Published",
    "data/simulated": "survcli.data.examples.Simulated",
    "data/demo_slides": "survcli.data.slides.demo.DemoSlides",
    "data/sim_visits": "survcli.data.visits.simulated.SimulatedVisits",
    "data/toy": "survcli.data.examples.Toy",
    "data/burk": "survcli.data.examples.BurkCohort",
    "data/trial": "survcli.data.examples.Trial",
    "data/whas500": "survcli.data.examples.Whas500",
    "reader/table": "survcli.data.table.reader.Reader",
    "reader/slides": "survcli.data.slides.source.SlideReader",
    "reader/embeddings": "survcli.data.slides.source.EmbeddingReader",
    "reader/visits": "survcli.data.visits.source.VisitReader",
    "split/holdout": "survcli.data.splits.Holdout",
    "split/column": "survcli.data.splits.Column",
    "split/group": "survcli.data.splits.Group",
    "split/kfold": "survcli.data.splits.KFold",
    "split/none": "survcli.data.splits.Everyone",
    "loss/censored_ce": "survcli.losses.censored_ce.CensoredCe",
    "loss/concordance": "survcli.losses.concordance.ConcordanceBound",
    "loss/cox": "survcli.losses.cox.Cox",
    "loss/deephit": "survcli.losses.deephit.DeepHit",
    "loss/deephit_of_causes": "survcli.losses.deephit.DeepHitOfCauses",
    "loss/exponential": "survcli.losses.exponential.Exponential",
    "loss/fine_gray": "survcli.losses.fine_gray.FineGray",
    "loss/flexible": "survcli.losses.flexible.Flexible",
    "loss/cause_specific": "survcli.losses.competing.CauseSpecific",
    "loss/subdistribution": "survcli.losses.competing.Subdistribution",
    "loss/multinomial": "survcli.losses.logistic_hazard.Multinomial",
    "loss/logistic_hazard": "survcli.losses.logistic_hazard.LogisticHazard",
    "loss/mixture": "survcli.losses.mixture.Mixture",
    "loss/time_varying": "survcli.losses.time_varying.TimeVarying",
    "loss/weibull": "survcli.losses.weibull.Weibull",
    "model/linear": "survcli.models.linear.Linear",
    "model/gated": "survcli.models.gated.Gated",
    "model/mlp": "survcli.models.mlp.Mlp",
    "model/module": "survcli.models.module.PlainModule",
    "model/deepsurv": "survcli.models.deepsurv.DeepSurv",
    "model/ensemble": "survcli.models.ensemble.Ensemble",
    "model/ensemble_member": "survcli.models.ensemble.NetworkKind",
    "model/forest": "survcli.models.forest.Forest",
    "model/boosting": "survcli.models.boosting.Boosting",
    "model/sksurv": "survcli.models.scikit_survival.ScikitSurvival",
    "model/backbone": "survcli.models.images.backbone.Backbone",
    "model/bag": "survcli.models.images.bag.Bag",
    "model/patch_cnn": "survcli.models.images.patch_cnn.PatchCnn",
    "model/joint": "survcli.models.joint.Joint",
    "model/beran": "survcli.models.kernels.beran.Beran",
    "model/grnn": "survcli.models.kernels.grnn.Grnn",
    "model/pnn": "survcli.models.kernels.pnn.Pnn",
    "model/actpc": "survcli.models.phenotypes.actpc.AcTpc",
    "model/dcn": "survcli.models.phenotypes.penalised.Dcn",
    "model/dtw_kmeans": "survcli.models.phenotypes.dtw.DtwKMeans",
    "model/km_e2p": "survcli.models.phenotypes.k_means.KmE2p",
    "model/recurrent": "survcli.models.recurrent.estimator.Recurrent",
    "model/som_vae": "survcli.models.phenotypes.penalised.SomVae",
    "optimizer": "survcli.training.settings.Optimizer",
    "select/candidates": "survcli.selection.candidates.Candidates",
    "select/clusters": "survcli.selection.cluster_count.ClusterCount",
    "select/grid": "survcli.selection.grid.Grid",
    "select/search": "survcli.selection.random_search.Search",
    "select/optuna": "survcli.selection.optuna_search.OptunaSearch",
    "select/tune": "survcli.selection.trials.Tuned",
    "select/own": "survcli.selection.study.OwnChoice",
    "launcher/local": "survcli.config.launcher.LauncherSettings",
    "launcher/slurm": "survcli.config.launcher.Slurm",
}
TAGS = {path: tag for tag, path in PATHS.items()}

# Models of 0.1.0 and users' copies of the YAML files hold import paths. When a class moves, its old path goes here.
MOVED = {
    "survcli.config.launcher.Launcher": "launcher/local",
    "survcli.data.published.Published": "data/published",
    "survcli.data.simulated.Simulated": "data/simulated",
    "survcli.data.toy.Toy": "data/toy",
    "survcli.data.whas500.Whas500": "data/whas500",
    "survcli.models.ensemble.Kind": "model/ensemble_member",
    "survcli.models.phenotypes.dcn.Dcn": "model/dcn",
    "survcli.models.phenotypes.som_vae.SomVae": "model/som_vae",
}


def stored_name(path: str) -> str:
    """Return what to store for a class, given its import path, its tag, or a path that it once had."""
    return TAGS.get(path) or MOVED.get(path, path)


def import_path(name: str) -> str:
    """Return where the class with a stored name is today."""
    return PATHS.get(stored_name(name), name)
