"""Run `python train.py --help` for the options."""

from geohybrid.cli.main import train

if __name__ == "__main__":
    train()
