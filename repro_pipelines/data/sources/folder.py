"""Folders of images, audio or documents, in which each file is a row."""

from repro_pipelines.data.sources.built_in import PathSource


class FolderSource(PathSource):
    connector = "folder"
