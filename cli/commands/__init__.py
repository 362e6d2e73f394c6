"""One file for each command. Each imports its work when it runs, so that help comes up at once."""
