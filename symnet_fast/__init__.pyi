from . import metrics as metrics
from . import zsl as zsl
from .api.measuring import ablate as ablate
from .api.measuring import evaluate as evaluate
from .api.measuring import few_shot as few_shot
from .api.measuring import report as report
from .api.measuring import review as review
from .api.tagging import export as export
from .api.tagging import predict as predict
from .api.tagging import retrieve as retrieve
from .api.tagging import score as score
from .api.training import calibrate as calibrate
from .api.training import check_data as check_data
from .api.training import distill as distill
from .api.training import extract as extract
from .api.training import import_czsl as import_czsl
from .api.training import train as train
from .errors import SymNetError as SymNetError
from .errors import SymNetWarning as SymNetWarning
from .model.symnet import SymNet as SymNet
from .runtime.scorer import Scorer as Scorer
from .streaming.batch_scorer import BatchScorer as BatchScorer
from .tagging.models import load as load
from .tagging.tagger import Tag as Tag
from .tagging.tagger import Tagger as Tagger

__version__: str
