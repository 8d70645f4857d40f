"""The `Filter` interface, parameter specs, packing, and the one driver that runs every filter."""
