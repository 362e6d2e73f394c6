"""The token interface. Facts and words both become examples, and nothing after this tells the two apart."""
