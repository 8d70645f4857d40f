"""Where summaries come from: a language model, a filter's belief, or the user."""
