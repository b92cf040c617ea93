"""Each module here is a reader. Its `propose(evidence)` gives the readings that it finds, and is called unasked."""

import importlib
import pkgutil

from nmax.data.sources.evidence import Evidence
from nmax.data.sources.reading import Reading


def propose(evidence: Evidence) -> list[Reading]:
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [reading for module in modules for reading in module.propose(evidence)]
