"""A reader for users' tables, with any common separator, titles and decimal commas."""

from evoarch.data.user_tables.cells import UserTable
from evoarch.data.user_tables.reader import read_user_table

__all__ = ["UserTable", "read_user_table"]
