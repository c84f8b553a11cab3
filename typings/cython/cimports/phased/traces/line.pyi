from phased.traces.line import Line as Line
