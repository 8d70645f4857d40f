"""Knowledge tracing with composable JAX state-space filters."""

from jaxkt.errors import FitError, FitWarning, InputError
from jaxkt.lazy import lazy_attributes

__version__ = "0.1.0"

_HOMES = {
    "read": "jaxkt.data.readers.read",
    "from_arrays": "jaxkt.data.building",
    "Responses": "jaxkt.data.responses",
    "Stream": "jaxkt.data.stream.parts",
    "DataWarning": "jaxkt.data.report",
    "datasets": "jaxkt.data.datasets",
    "evaluate": "jaxkt.api.comparison.compare",
    "compare": "jaxkt.api.comparison.compare",
    "format_comparison": "jaxkt.reporting.tables",
    "fairness": "jaxkt.api.comparison.audits",
    "calibration": "jaxkt.api.comparison.audits",
    "dif": "jaxkt.api.comparison.audits",
    "report": "jaxkt.reporting.pages",
    "report_comparison": "jaxkt.reporting.pages",
    "standings": "jaxkt.reporting.findings",
    "item_quality": "jaxkt.reporting.findings",
    "learning_curves": "jaxkt.reporting.findings",
    "plots": "jaxkt.reporting.plots",
    "fit": "jaxkt.api.fit",
    "from_parameters": "jaxkt.api.fit",
    "Checkpoints": "jaxkt.fitting.checkpoints",
    "Minibatches": "jaxkt.core.parts",
    "posterior": "jaxkt.api.posterior",
    "load": "jaxkt.api.storage.models",
    "Filter": "jaxkt.core.interface",
    "Query": "jaxkt.core.interface",
    "SequenceModel": "jaxkt.core.sequence_model",
    "SkillState": "jaxkt.core.interface",
    "Model": "jaxkt.api.model",
    "FittedModel": "jaxkt.api.model",
    "Param": "jaxkt.core.params.declaration",
    "per_skill": "jaxkt.core.combinators.per_skill",
    "with_forgetting": "jaxkt.core.combinators.forgetting",
    "mixture": "jaxkt.core.combinators.mixture",
    "BKT": "jaxkt.models.bkt.model",
    "Elo": "jaxkt.models.elo",
    "IRT": "jaxkt.models.irt.unidimensional",
    "MIRT": "jaxkt.models.irt.multidimensional",
    "DINA": "jaxkt.models.dina",
    "KalmanTracer": "jaxkt.models.kalman.equations",
    "LENS": "jaxkt.models.lens.equations",
    "StaticLENS": "jaxkt.models.lens.equations",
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
    "replay": "jaxkt.api.replay",
    "core": "jaxkt.core",
    "parts": "jaxkt.parts",
    "beliefs": "jaxkt.beliefs",
    "extension": "jaxkt.extension",
    "simulation": "jaxkt.simulation",
    "testing": "jaxkt.testing",
}
__all__ = ["FitError", "FitWarning", "InputError", *_HOMES]
__getattr__ = lazy_attributes(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
