"""Read any source: a model by itself, or one behind the steps of a Pipeline or inside a search."""

from __future__ import annotations

from treecomp.errors import ModelError, naming
from treecomp.importers.pipelines.structure import is_pipeline, is_search, steps_and_model
from treecomp.importers.source import Source, read_model


def read_source(source: object) -> Source:
    """Read a path, text, bytes, open file, parsed JSON, Booster, fitted estimator or Pipeline.

    Only a Pipeline's model is parsed, since its steps must be folded in before the cache can be asked.
    """
    if not (is_pipeline(source) or is_search(source)):
        return read_model(source)
    steps, model = steps_and_model(source)
    with naming(f"The last step, {model.path!r}", ModelError):
        own_source = read_model(model.estimator)
    if not steps:
        return own_source
    from treecomp.importers.pipelines.folding import fold

    return fold(steps, model, own_source)
