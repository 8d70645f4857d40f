"""Language models behind one interface, on this machine or at an endpoint, and the cache of their replies."""
