"""The SMM paper's experiments, on any folder of traces: `python -m tools.paper FOLDER`."""
