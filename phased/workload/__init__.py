"""Recognising programs from the pages that they touch."""
