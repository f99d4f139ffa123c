"""All that a head of your own needs. See docs/heads.md."""

from stages.data.features import Views
from stages.models.heads import Head, HeadOutput, Shape, register
from stages.models.recipe import Recipe
from stages.models.tasks import Task
from stages.settings import setting

__all__ = ["Head", "HeadOutput", "Recipe", "Shape", "Task", "Views", "register", "setting"]
