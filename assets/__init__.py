"""This project's pipelines: one folder each, with a pipeline.py and a trainer."""
