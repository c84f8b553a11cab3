"""Runs the named benchmarks, or all of them, one after another."""

import argparse
import importlib
from pathlib import Path

HERE = Path(__file__).parent
TOPICS = sorted(p.stem for p in HERE.glob("[a-z]*.py") if "\ndef figures(" in p.read_text("utf-8"))

parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of: {', '.join(TOPICS)}")
for topic in parser.parse_args().topics or TOPICS:
    if topic not in TOPICS:
        parser.error(f"no benchmark named {topic}; there are {', '.join(TOPICS)}")
    module = importlib.import_module(f"tools.bench.{topic}")
    print(f"\n{topic}: {str(module.__doc__).splitlines()[0]}")
    for figure in module.figures():
        print(f"  {figure}", flush=True)
