"""Tables of answers: the `Responses` table, readers, splits and public data sets."""
