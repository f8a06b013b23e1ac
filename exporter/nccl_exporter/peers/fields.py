"""The types of the messages' fields, with the limits that a peer is held to."""

from typing import Annotated

from pydantic import Field

Name = Annotated[str, Field(max_length=300)]
Names = Annotated[tuple[Name, ...], Field(max_length=1024)]
PortNumber = Annotated[int, Field(ge=0, lt=65536)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Age = Annotated[float, Field(ge=0, allow_inf_nan=False)]
