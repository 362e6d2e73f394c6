"""`python -m ehr_rationale`, which is what `torchrun` and `accelerate launch` need."""

from ehr_rationale.cli.main import main

if __name__ == "__main__":
    main()
