from phased.traces.scan import Scanner as Scanner
