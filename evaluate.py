"""Run `python evaluate.py --help` for the options."""

from geohybrid.cli.main import evaluate

if __name__ == "__main__":
    evaluate()
