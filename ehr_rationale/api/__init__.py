"""The verbs of the public interface. The command line is a thin layer over these."""
