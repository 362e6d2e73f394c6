"""From facts or words to examples. Nothing after this tells the two apart."""
