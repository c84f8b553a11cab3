from phased.sources.thread_table import ThreadTable as ThreadTable
from phased.sources.thread_table import Window as Window
