"""Photos and texts: members that own the last blocks of a pretrained encoder, on one frozen trunk."""

from ensemblekit import Register, hookimpl
from ensemblekit_pretrained.learners import ImageEncoder, TextEncoder
from ensemblekit_pretrained.source import TextSource


@hookimpl
def register_components(register: Register) -> None:
    register(ImageEncoder, TextEncoder, TextSource)
