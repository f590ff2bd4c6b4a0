"""How a table's text is written."""

from typing import Literal

import attrs

Mark = Literal[".", ","]


@attrs.frozen(kw_only=True)
class Dialect:
    """What the user has stated about a file. None leaves it to be found from the file."""

    delimiter: str | None = None
    decimal: Mark | None = None
    encoding: str = "utf-8"
    day_first: bool | None = None
