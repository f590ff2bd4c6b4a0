"""Photos and texts: members that own the last blocks of a pretrained encoder, and whole fine-tuned classifiers."""

from ensemblekit import Register, hookimpl
from ensemblekit_pretrained.encoder_learners import ImageEncoder, TextEncoder
from ensemblekit_pretrained.library_learners import LIBRARY_LEARNERS
from ensemblekit_pretrained.sources import PhotoSource, TextSource


@hookimpl
def register_components(register: Register) -> None:
    register(ImageEncoder, TextEncoder, PhotoSource, TextSource, *LIBRARY_LEARNERS)
