"""Reading people's files, and preparing their columns for a model.

    source → formats (delimited, layout) → Table → columns (numeric) → features → Preparation

Every format meets in a `Table`. `graphs` reads one as edges, and `output` writes one back.
"""
