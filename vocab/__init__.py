"""Code systems: canonical spelling, hierarchy, titles and token ids."""
