"""The `folder` source, which reads each recording that is copied into a folder."""

from fieldear import Source, hookimpl
from fieldear_hw.folder.source import FolderSource


@hookimpl
def fieldear_sources() -> list[type[Source]]:
    return [FolderSource]
