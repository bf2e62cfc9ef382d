"""The API's response models for error analysis. Every image is a `data:` URL."""

from pydantic import BaseModel


class WrongLabel(BaseModel):
    """A misclassified test image."""

    file: str
    image: str
    truth: str
    predicted: str
    probability: float
    """The predicted class's probability."""


class WrongMask(BaseModel):
    """A test image with its true and its predicted mask."""

    file: str
    image: str
    truth: str
    predicted: str
    errors: str
    """A mask of the pixels where `truth` and `predicted` differ."""
    wrong_share: float
    """The fraction of the non-void pixels that are misclassified."""


class Mistakes(BaseModel):
    """The test images that a model predicted worst."""

    worst: list[WrongLabel] | list[WrongMask]
    examined: int
    """How many test images were compared. A large set of masks is sampled."""
    colours: list[str]
    """For segmentation, each class's colour in these masks and in predicted ones."""
