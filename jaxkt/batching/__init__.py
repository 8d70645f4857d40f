"""The host's side of running a model: ids to rows, packing into lanes, devices and compiled runs."""
