"""Tables that go with the answers: Q-matrices, texts, groups and features."""
