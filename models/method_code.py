"""A user's method as text, so that it travels with a sweep and with a model."""

from pydantic import BaseModel


class MethodCode(BaseModel, frozen=True):
    file: str  # its name alone, for messages
    class_name: str
    text: str
