"""A user's project: its settings, its declarations, and running its code in this process."""

from repro_pipelines.project.folders import absolute_path, location_of
from repro_pipelines.project.isolation import activated
from repro_pipelines.project.loading import (
    blamed_line,
    blamed_on_project,
    import_from,
    load_pipelines,
)
from repro_pipelines.project.settings import (
    Settings,
    current_root,
    dagster_home,
    dotenv_variables,
    setting,
    user_name,
)

__all__ = [
    "Settings",
    "absolute_path",
    "activated",
    "blamed_line",
    "blamed_on_project",
    "current_root",
    "dagster_home",
    "dotenv_variables",
    "import_from",
    "load_pipelines",
    "location_of",
    "setting",
    "user_name",
]
