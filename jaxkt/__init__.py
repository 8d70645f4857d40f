"""Knowledge tracing with composable JAX state-space filters."""

from jaxkt.errors import FitError, FitWarning, InputError
from jaxkt.lazy import lazy_attributes

__version__ = "0.1.0"

_HOMES = {
    "read": "jaxkt.data.reading",
    "from_arrays": "jaxkt.data.building",
    "Responses": "jaxkt.data.responses",
    "Stream": "jaxkt.data.stream",
    "DataWarning": "jaxkt.data.report",
    "datasets": "jaxkt.data.datasets",
    "evaluate": "jaxkt.api.comparing",
    "compare": "jaxkt.api.comparing",
    "format_comparison": "jaxkt.reporting.tables",
    "fairness": "jaxkt.api.auditing",
    "calibration": "jaxkt.api.auditing",
    "dif": "jaxkt.api.auditing",
    "report": "jaxkt.reporting.pages",
    "report_comparison": "jaxkt.reporting.pages",
    "standings": "jaxkt.reporting.findings",
    "item_quality": "jaxkt.reporting.findings",
    "learning_curves": "jaxkt.reporting.findings",
    "plots": "jaxkt.reporting.plots",
    "fit": "jaxkt.api.training",
    "from_parameters": "jaxkt.api.training",
    "Checkpoints": "jaxkt.fitting.journal",
    "posterior": "jaxkt.api.posteriors",
    "load": "jaxkt.api.storage",
    "Filter": "jaxkt.filtering.interface",
    "Query": "jaxkt.filtering.interface",
    "SequenceModel": "jaxkt.filtering.sequences",
    "SkillState": "jaxkt.filtering.interface",
    "Model": "jaxkt.api.model",
    "FittedModel": "jaxkt.api.model",
    "Param": "jaxkt.filtering.params",
    "per_skill": "jaxkt.filtering.combinators",
    "with_forgetting": "jaxkt.filtering.forgetting",
    "mixture": "jaxkt.filtering.mixtures",
    "BKT": "jaxkt.models.bkt",
    "Elo": "jaxkt.models.elo",
    "IRT": "jaxkt.models.irt",
    "MIRT": "jaxkt.models.mirt",
    "DINA": "jaxkt.models.dina",
    "KalmanTracer": "jaxkt.models.kalman",
    "LENS": "jaxkt.models.lens.tracer",
    "StaticLENS": "jaxkt.models.lens.tracer",
    "DKT": "jaxkt.models.neural.dkt",
    "DKVMN": "jaxkt.models.neural.dkvmn",
    "DeepIRT": "jaxkt.models.neural.dkvmn",
    "SAKT": "jaxkt.models.neural.sakt",
    "SAINT": "jaxkt.models.neural.saint",
    "AKT": "jaxkt.models.neural.akt",
    "SimpleKT": "jaxkt.models.neural.akt",
    "QIKT": "jaxkt.models.neural.qikt",
    "GKT": "jaxkt.models.neural.gkt",
    "NCDM": "jaxkt.models.neural.diagnosis",
    "KaNCD": "jaxkt.models.neural.diagnosis",
    "AFM": "jaxkt.models.logistic.factors",
    "PFA": "jaxkt.models.logistic.factors",
    "BestLR": "jaxkt.models.logistic.counted",
    "DAS3H": "jaxkt.models.logistic.counted",
    "beliefs": "jaxkt.beliefs",
    "simulation": "jaxkt.simulation",
    "testing": "jaxkt.testing",
}
__all__ = ["FitError", "FitWarning", "InputError", *_HOMES]
__getattr__ = lazy_attributes(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
