"""The route by which the search of a served page learns the plurals of what was typed."""

from typing import Annotated

from fastapi import FastAPI, Query

from captioner.config import MAX_CHARACTERS
from captioner.visual.word_forms import word_forms


def serve_word_forms(app: FastAPI) -> None:
    @app.get("/forms", include_in_schema=False)
    def forms(text: Annotated[str, Query(max_length=MAX_CHARACTERS)]) -> list[list[str]]:
        return word_forms(text)
