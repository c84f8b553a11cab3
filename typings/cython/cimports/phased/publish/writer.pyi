from phased.publish.writer import Writer as Writer
