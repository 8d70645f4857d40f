"""Item response theory, with one ability or several."""
