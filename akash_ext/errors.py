"""Errors whose text is fit to show as it is, in one line."""


class ConfigError(ValueError):
    """The configuration is wrong. The text names the file, the key and the cause."""


class InputError(ValueError):
    """A file or a reply cannot be understood."""


class Unavailable(Exception):
    """Kubernetes or the provider did not give the answer that was needed."""


class Waiting(Unavailable):
    """No answer has come yet, good or bad."""

    def __init__(self) -> None:
        super().__init__("waiting for a first answer")
