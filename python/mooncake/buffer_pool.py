"""Not offered. Importing it says so."""

from ._not_offered import message

raise ImportError(message(__name__), name=__name__)
