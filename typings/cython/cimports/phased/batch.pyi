from phased.batch import Batch as Batch
