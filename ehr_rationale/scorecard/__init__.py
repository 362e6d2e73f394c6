"""The screen: a sparse additive model that says which facts carry signal, and where the networks start."""
