from phased.sources.windows import Windows as Windows
