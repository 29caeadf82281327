"""`python -m dqn_zoo_lite` is the `dqn-zoo-lite` command."""

from dqn_zoo_lite import cli

if __name__ == "__main__":
    cli.main()
