"""The marks that say how far each sender and receiver has got."""


class Marks:
    """Named numbers that are stored with the next commit."""

    def __init__(self, stored: dict[str, int]) -> None:
        self.values = stored
        self.unsaved: dict[str, int | None] = {}

    def set(self, name: str, value: int | None) -> None:
        if self.values.get(name) != value:
            self.unsaved[name] = value
            if value is None:
                del self.values[name]
            else:
                self.values[name] = value

    def under(self, prefix: str) -> dict[str, int]:
        return {name.removeprefix(prefix): value for name, value in self.values.items() if name.startswith(prefix)}
