"""The base of every request and result."""

from pydantic import BaseModel, ConfigDict


class Model(BaseModel):
    # A command uses few of the models that it imports, so none is built before its first use.
    model_config = ConfigDict(extra="forbid", defer_build=True)
