"""Terms and layers that several models use."""
