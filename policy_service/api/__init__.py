"""Operations as typed methods that take and return pydantic models."""
